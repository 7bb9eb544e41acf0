"""The venv of the default stack, and the thin ones that lay another stack's pins over it."""

import ctypes.util
import hashlib
import importlib.util
import json
import os
import shlex
import shutil
import sys
import venv
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.files import write_whole
from ascend_hil.subjects.provenance import describe
from ascend_hil.subjects.stacks import DEFAULT, FALLBACKS_FILE, SIMULATED_VERSION, Pin, StackPins, stack_named
from tools.install.commands import pip_install, say
from tools.install.sources import Unavailable, folder_of, source_of
from tools.install.wheels import AS_LOCKED, download_vendor_wheel, unpacked_wheel

# In requirements/. Where one cannot be installed, the rest of the environment still works.
OPTIONAL_LISTS = {"optional.txt": "the optional subjects", "rollout.txt": "vLLM and vllm-ascend"}
# Python reads .pth files in name order. This one comes last, after the project's own folder.
_PINS_FILE = "zz_ascend_hil_pins.pth"
_COMMANDS = {"pytest": "pytest", "ascend-hil": "ascend_hil"}
# The published torchvision is a CUDA build. Beside a CPU build of torch it has no operators, and these two modules,
# which extend them, then keep it from importing. Image processors need none of them.
_WITHOUT_VISION_OPERATORS = (
    "import sys; sys.modules.update({name: type(sys)(name) for name in "
    "('torchvision._meta_registrations', 'torchvision._autograd_registrations')})"
)


@dataclass(frozen=True)
class Venv:
    folder: Path

    @property
    def python(self) -> Path:
        return self.folder / "bin" / "python"

    @property
    def site_packages(self) -> Path:
        return max(self.folder.glob("lib/python3.*/site-packages"))

    def create(self, with_pip: bool) -> None:
        is_venv = (self.folder / "pyvenv.cfg").is_file()
        if self.folder.exists() and not is_venv and any(self.folder.iterdir()):
            raise HilError(f"{self.folder} is not a venv, and is not empty", "Name another folder with --venv.")
        if not self.python.exists() or (with_pip and not (self.folder / "bin" / "pip").exists()):
            say(f"Creating {self.folder}")
            venv.create(self.folder, with_pip=with_pip, symlinks=True)

    def extend_path(self, lines: Iterable[object]) -> None:
        write_whole(self.site_packages / _PINS_FILE, "".join(f"{line}\n" for line in lines))


def require_prerequisites() -> None:
    """Names all that the machine lacks at once, before anything is downloaded."""
    if sys.platform != "linux":
        raise HilError(f"the simulated device needs Linux, and this is {sys.platform}", "Use a Linux container.")
    if missing := _missing_prerequisites():
        remedy = f"On Debian or Ubuntu: apt-get install {' '.join(missing.values())}"
        raise HilError(f"this machine lacks {' and '.join(missing)}", remedy)
    if not ctypes.util.find_library("ibverbs"):
        say("Mooncake will not be covered without libibverbs. On Debian or Ubuntu: apt-get install libibverbs1")


def build_base(folder: Path, project: Path) -> Venv:
    base = Venv(folder)
    base.create(with_pip=True)
    stamp, wanted = folder / "ascend-hil.stamp", _fingerprint(project)
    if not stamp.is_file() or stamp.read_text() != wanted:
        stamp.unlink(missing_ok=True)
        _install_locked(base, project)
        stamp.write_text(wanted)
    stack = stack_named(DEFAULT)
    commits = filter(None, [_commit(pin, project / ".tools") for pin in stack.pins if pin.commit])
    base.extend_path([*commits, _WITHOUT_VISION_OPERATORS])
    return base


def build_overlay(base: Venv, stack: StackPins, tools: Path) -> Venv:
    """A venv that holds no package: its path is the stack's own pins, then the base."""
    overlay = Venv(base.folder.with_name(f"{base.folder.name}-{stack.name}"))
    default = stack_named(DEFAULT)
    pins = [pin for pin in stack.pins if pin not in default.pins]
    commits = {pin: _commit(pin, tools) for pin in pins if pin.commit}
    from_base = {package for pin, folder in commits.items() if folder is None for package in pin.falls_back}
    releases = [_release(pin, stack, tools) for pin in pins if not pin.commit and pin.package not in from_base]
    checkouts = [folder for pin, folder in commits.items() if pin.package not in from_base]
    folders = [folder for folder in (*checkouts, *releases) if folder]
    overlay.create(with_pip=False)
    if overlay.site_packages.parent.name != base.site_packages.parent.name:
        raise HilError(f"{overlay.folder} and {base.folder} have different Pythons", "Delete both, and run this again.")
    overlay.extend_path(
        [*folders, *_hide_megatron_training(folders), f"import site; site.addsitedir({str(base.site_packages)!a})"]
    )
    fallbacks = {
        f"{pin.package}=={default.pin(pin.package) or SIMULATED_VERSION}": pin.target
        for pin in pins
        if pin.package in from_base
    }
    fallbacks |= {
        f"{pin.package}=={pin.stand_in}": pin.target
        for pin in commits
        if pin.stand_in and not folder_of(pin, tools).is_dir()
    }
    write_whole(overlay.folder / FALLBACKS_FILE, json.dumps(fallbacks))
    for command, module in _COMMANDS.items():
        script = overlay.folder / "bin" / command
        script.write_text(f'#!/bin/sh\nexec {shlex.quote(str(overlay.python))} -P -m {module} "$@"\n')
        script.chmod(0o755)
    return overlay


def uncovered_lines(stacks: Iterable[str], tools: Path) -> list[str]:
    """The pinned commits that these stacks were built without."""
    pins = dict.fromkeys(pin for name in stacks for pin in stack_named(name).pins if pin.commit)
    missing = [pin for pin in pins if not folder_of(pin, tools).is_dir()]
    return [f"Not covered: {pin.package} {pin}. It is not available, so {_what_replaces(pin)}." for pin in missing]


def _missing_prerequisites() -> dict[str, str]:
    """Each with the Debian package that supplies it."""
    missing = {}
    if not importlib.util.find_spec("ensurepip"):
        missing["Python's ensurepip module"] = "python3-venv"
    compiler = (shlex.split(os.environ.get("CXX", "")) or ["c++"])[0]
    if not shutil.which(compiler):
        missing[f"a C++ compiler ({compiler}), which builds the simulated device"] = "g++"
    return missing


def _hide_megatron_training(folders: Iterable[Path]) -> list[str]:
    """`megatron` is a namespace, so the base's `megatron.training` would show beside another release of core."""
    cores = [folder / "megatron" for folder in folders if (folder / "megatron" / "core").is_dir()]
    lacks_it = cores and not (cores[0] / "training").is_dir()
    return ["import sys; sys.modules['megatron.training'] = None"] if lacks_it else []


def _fingerprint(project: Path) -> str:
    inputs = [project / "pyproject.toml", *sorted((project / "requirements").glob("*.txt"))]
    return hashlib.sha256(b"\0".join([bytes(project), *(path.read_bytes() for path in inputs)])).hexdigest()


def _install_locked(base: Venv, project: Path) -> None:
    lock = project / "requirements" / "lock.txt"
    say("Installing the locked packages. The first time, this takes a few minutes")
    pip_install(base.python, "the locked packages", *AS_LOCKED, "--requirement", lock)
    # The index decides which build of torch this is, and a CUDA build needs libraries that the lock leaves out.
    pip_install(base.python, "what torch needs", "--constraint", lock, "torch")
    pip_install(base.python, "the project", "--no-deps", "--no-build-isolation", "--editable", project)
    # After torch, because a CUDA build brings another triton than the one that the simulated device interprets.
    for file, what in OPTIONAL_LISTS.items():
        try:
            pip_install(base.python, what, *AS_LOCKED, "--only-binary=:all:", "--requirement", lock.with_name(file))
        except HilError as error:
            say(f"{error.cause}. Their checks will show as not covered")
    try:
        download_vendor_wheel(base.python, project / ".tools")
    except HilError as error:
        say(f"{error.cause}. The tests that compare the fake with it will be skipped")


def _release(pin: Pin, stack: StackPins, tools: Path) -> Path | None:
    version = stack.simulated.get(pin.package) or pin.versions.removeprefix("==")
    return unpacked_wheel(pin.package, version, tools) if version else None


def _commit(pin: Pin, tools: Path) -> Path | None:
    try:
        folder = source_of(pin, tools)
    except Unavailable as reason:
        say(f"{pin.package} {pin} is not available, so {_what_replaces(pin)} ({reason}). See docs/stacks.md")
        return unpacked_wheel(pin.package, pin.stand_in, tools) if pin.stand_in else None
    _declare_version(pin.package, folder)
    return folder


def _what_replaces(pin: Pin) -> str:
    if pin.falls_back:
        return f"stand-ins from stack {DEFAULT} take the place of {', '.join(pin.falls_back)}"
    return f"release {pin.stand_in} is its stand-in" if pin.stand_in else "it is left out"


def _declare_version(package: str, folder: Path) -> None:
    """verl asks importlib.metadata for versions, which would otherwise answer for the copy that this one hides."""
    subject = describe(package, [str(folder)])
    if subject and subject.version:
        metadata = folder / f"{package.replace('-', '_')}-{subject.version}.dist-info" / "METADATA"
        metadata.parent.mkdir(exist_ok=True)
        metadata.write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: {subject.version}\n")
