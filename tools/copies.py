"""The installed subjects, and changed copies of them. A copy takes effect when its folder is first on the path.

Files are named as they are imported, like verl/utils/device.py.
"""

import functools
import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement

from ascend_hil.errors import HilError
from ascend_hil.paths import root
from ascend_hil.review.reach_map import MAPPED_SUBJECT
from ascend_hil.subjects.packages import MODULES, locate
from ascend_hil.subjects.provenance import describe

_MOCKS = "mocks"  # a fault there stands for one in torch_npu, which cannot run without a device
_PROJECT = ("ascend_hil", "fixtures", "mocks", "suites", "conftest.py", "pytest.ini", "pyproject.toml")


def package_of(file: str) -> str:
    parts = Path(file).parts
    return ".".join(parts[:2] if parts[0] == "megatron" else parts[:1])  # megatron is a namespace of two packages


def why_not_covered(file: str, needs: Sequence[str] = ()) -> str | None:
    """Why a change to this file cannot be tried here. `needs` are other subjects or releases: "megatron-core>=0.18".

    Only the interpreter's own path counts, so a stand-in is never taken for the subject.
    """
    if package_of(file) != _MOCKS and locate(package_of(file), []) is None:
        return f"{package_of(file)} is not installed"
    return next(filter(None, (_why_unmet(Requirement(need)) for need in needs)), None)


def installed_file(file: str) -> Path:
    package, folder = _installed_package(package_of(file))
    path = folder / Path(file).relative_to(package)
    if not path.is_file():
        raise HilError(f"{folder} has no {file}", "Correct the name, or give the fault the releases that it `needs`.")
    return path


@functools.cache
def installed_files() -> dict[str, bytes]:
    """All of verl's."""
    package = locate(MAPPED_SUBJECT, [])
    return files_of(package) if package else {}


def files_of(package: Path) -> dict[str, bytes]:
    paths = (path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(package.parent).as_posix(): path.read_bytes() for path in paths}


def copy_with(texts: Mapping[str, str], folder: Path) -> None:
    """Copy the packages of these files into `folder`, and give the files these texts."""
    copy_packages(texts, folder)
    for file, text in texts.items():
        (folder / file).unlink()
        (folder / file).write_text(text)
        shutil.rmtree((folder / file).parent / "__pycache__", ignore_errors=True)


def copy_packages(files: Iterable[str], folder: Path) -> None:
    """The copy's files are hard links to the installed ones where possible: replace one, and never write into it."""
    for name in sorted({package_of(file) for file in files}):
        package, original = _installed_package(name)
        path_entry = original.parents[len(package.parts) - 1]
        if name == _MOCKS:
            for part in _PROJECT:  # the library finds the mocks next to itself
                copy = _link_tree if (path_entry / part).is_dir() else shutil.copy2
                copy(path_entry / part, folder / part)
        elif (path_entry / "setup.py").is_file() or (path_entry / "pyproject.toml").is_file():
            _link_tree(path_entry, folder)  # a source folder has its version, commit and docs next to the package
        else:
            _link_tree(original, folder / package)
            for metadata in path_entry.glob(f"{'_'.join(package.parts)}-*.dist-info"):
                _link_tree(metadata, folder / metadata.name)


def _why_unmet(need: Requirement) -> str | None:
    if need.name not in MODULES:
        raise HilError(f"a fault needs {need.name}, which is no subject", f"Name one of: {', '.join(MODULES)}.")
    subject = describe(need.name, [])
    if subject is None:
        return f"{need.name} is not installed"
    if need.specifier and not (subject.version and need.specifier.contains(subject.version, prereleases=True)):
        return f"{need.name} is {subject.version or 'of no known version'}, and not {need.specifier}"
    return None


def _installed_package(name: str) -> tuple[Path, Path]:
    """Its path as it is imported, and its folder."""
    folder = root() / _MOCKS if name == _MOCKS else locate(name, [])
    if folder is None:
        raise HilError(f"{name} is not installed", "Run `make sim` first.")
    return Path(*name.split(".")), folder


def _link_tree(source: Path, target: Path) -> None:
    def link_or_copy(old: str, new: str) -> None:
        try:
            os.link(old, new)
        except OSError:
            shutil.copy2(old, new)

    ignore = shutil.ignore_patterns(".git")
    shutil.copytree(source, target, copy_function=link_or_copy, symlinks=True, ignore=ignore, dirs_exist_ok=True)
