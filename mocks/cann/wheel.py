"""The vendor's torch_npu for the installed torch."""

import subprocess
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from packaging.version import Version

from ascend_hil.errors import HilError
from ascend_hil.node.versions import is_built_for, pairings
from ascend_hil.paths import cache_dir
from ascend_hil.subjects.provenance import describe

from .cache import made_once

_OLDEST_TORCH = Version("2.10")  # the first whose wheel has been tried
_GOOD_TORCH = "Install the CPU build of torch 2.13.0 or 2.10.0."


def matching_wheel(search_path: Sequence[str]) -> Path:
    """The folder of the package: the one that this Python has, or else the release from PyPI, in the cache."""
    torch = describe("torch", search_path)
    if torch is None or torch.version is None:
        raise HilError(f"the real torch_npu needs torch, which {sys.executable} lacks", _GOOD_TORCH)
    if Version(torch.version) < _OLDEST_TORCH:
        raise HilError(f"the fake CANN needs torch {_OLDEST_TORCH} or later, and this is {torch.version}", _GOOD_TORCH)
    if Path(torch.location, "lib", "libtorch_cuda.so").exists():
        raise HilError(f"torch {torch.version} is a CUDA build, beside which torch_npu does not load", _GOOD_TORCH)
    installed = describe("torch-npu", search_path)
    if installed is None:
        release = release_for(torch.version)
        folder = cache_dir("torch-npu") / f"{release}-{sysconfig.get_config_var('SOABI')}"
        return made_once(folder, partial(_download, release)) / "torch_npu"
    if not (installed.version and is_built_for(installed.version, torch.version)):
        raise HilError(
            f"torch_npu {installed.version} in {installed.location} is not built for torch {torch.version}",
            "Remove it, and the matching release is downloaded.",
        )
    return Path(installed.location)


def release_for(torch: str) -> str:
    """The newest that the vendor pairs with this torch, or else the one that bears its number."""
    paired = [release for release in pairings() if is_built_for(release, torch)]
    return max(paired, key=Version, default=Version(torch).base_version)


def _download(release: str, folder: Path, environment: Mapping[str, str]) -> None:
    options = ["--quiet", "--disable-pip-version-check", "--no-deps", "--no-compile", "--only-binary=:all:"]
    command = [sys.executable, "-m", "pip", "install", *options, f"--target={folder}", f"torch-npu=={release}"]
    done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode != 0:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise HilError(
            f"pip could not get torch-npu {release}, which this torch needs: {said}",
            f"{_GOOD_TORCH} Without an index, unpack that wheel into a folder on PYTHONPATH.",
        )
