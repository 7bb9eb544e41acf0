"""Single releases, unpacked without their dependencies, to be laid over an environment."""

import re
import sys
from pathlib import Path

from ascend_hil.errors import HilError
from tools.install.commands import atomic_folder, pip, pip_install, say

# megatron-bridge declares Python 3.12, and runs on 3.11 with one name that the MindSpeed stand-in supplies.
# The subjects' declared ranges exclude one another: bridge 0.5.1 declares Python 3.12 and transformers below 5.9.
AS_LOCKED = ("--no-deps", "--ignore-requires-python")
# Projects that publish one Python package as several wheels of the same version.
_OTHER_PARTS = {"flash-linear-attention": ("fla-core",)}
_TORCH_NPU = "torch-npu==2.10.0.post4"


def parse_release(text: str) -> tuple[str, str]:
    release = re.fullmatch(r"\s*([A-Za-z0-9][\w.-]*)\s*==\s*([0-9][\w.+]*)\s*", text, re.ASCII)
    if release is None:
        raise HilError(f"{text!r} does not name one release", "Write it as in verl==0.9.0.")
    return release[1].lower().replace("_", "-"), release[2]


def unpacked_wheel(name: str, version: str, tools: Path) -> Path:
    """A folder for PYTHONPATH or --verl=PATH."""
    folder = tools / "wheels" / f"{name}-{version}"
    if not folder.is_dir():
        say(f"Unpacking {name} {version}")
        with atomic_folder(folder) as staging:
            parts = [f"{part}=={version}" for part in (name, *_OTHER_PARTS.get(name, ()))]
            pip_install(sys.executable, parts[0], *AS_LOCKED, "--only-binary=:all:", "--target", staging, *parts)
    return folder


def download_vendor_wheel(python: Path, tools: Path) -> None:
    """The real torch_npu, which tests/ reads to hold the fake to its names and signatures. It is never installed."""
    folder = tools / "torch-npu"
    if not folder.is_dir():
        with atomic_folder(folder) as staging:
            target = ("--python-version=3.11", "--platform=manylinux_2_28_x86_64", "--only-binary=:all:")
            pip(python, "download", _TORCH_NPU, "--no-deps", *target, "--dest", staging, _TORCH_NPU)
