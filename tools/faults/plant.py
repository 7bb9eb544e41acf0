"""One-line faults, planted in a copy of a subject, and whether the suites notice them."""

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pytest

from ascend_hil.errors import HilError
from ascend_hil.paths import root
from ascend_hil.record.model import FAILURES, Check, Fault, Outcome
from ascend_hil.record.store import load_run
from ascend_hil.review.reach.map import MAPPED_SUBJECT
from ascend_hil.review.reach.selecting import arguments_for
from ascend_hil.subjects.provenance import locate
from tools.faults.needs import MOCKS, package_of
from tools.reach.installed import choice_for, files_of

_PROJECT = ("ascend_hil", "fixtures", "mocks", "suites", "conftest.py", "pytest.ini", "pyproject.toml")


@dataclass(frozen=True)
class Planted:
    id: str
    area: str
    file: str  # as imported, like verl/utils/device.py; or mocks/..., for what stands in for the vendor's code
    old: str  # must occur exactly once in the file
    new: str
    caught_by: str = ""  # a -k expression that saves time; without it the whole area runs
    generation: str = "a5"
    level: str = "standard"
    deadline_scale: float = 1.0  # below 1 for a fault that shows as a hang
    needs: Sequence[str] = ()  # other subjects, or releases, without which it cannot show: "megatron-core>=0.18"
    defect: str = ""  # an open defect in the same code, whose own check must fail and not be excused
    first_layer: str = ""  # the phase and layer that the failure must name: "backward: layer 2 MLP"
    stage: str = ""  # of a whole job, which the failure must name as the first wrong one


def load_faults() -> list[Planted]:
    return [
        Planted(area=path.stem, **entry)
        for path in sorted(Path(__file__).parent.glob("*.toml"))
        for entry in tomllib.loads(path.read_text())["fault"]
    ]


def installed_file(file: str) -> Path:
    package, folder = _installed_package(file)
    path = folder / Path(file).relative_to(package)
    if not path.is_file():
        raise HilError(f"{folder} has no {file}", "Correct the name, or give the fault the releases that it `needs`.")
    return path


def broken_text(fault: Planted) -> str:
    text = installed_file(fault.file).read_text()
    if text.count(fault.old) != 1:
        raise HilError(
            f"fault {fault.id}: its text occurs {text.count(fault.old)} times in {fault.file}",
            "Update it, or give it the releases that it `needs`.",
        )
    return text.replace(fault.old, fault.new)


def plant(file: str, text: str, folder: Path) -> None:
    """Make `folder`, first on the path, a copy of the file's package in which the file has this text."""
    copy_package(file, folder)
    replace_file(file, text, folder)


def replace_file(file: str, text: str, folder: Path) -> None:
    (folder / file).unlink()  # it may be a link to the installed file
    (folder / file).write_text(text)
    shutil.rmtree((folder / file).parent / "__pycache__", ignore_errors=True)


def copy_package(file: str, folder: Path) -> None:
    """The copy's files are links to the installed ones where possible: replace one, and never write into it."""
    package, original = _installed_package(file)
    path_entry = original.parents[len(package.parts) - 1]
    if package.name == MOCKS:
        for part in _PROJECT:  # the library finds the mocks next to itself
            (_mirror if (path_entry / part).is_dir() else shutil.copy2)(path_entry / part, folder / part)
    elif any((path_entry / name).is_file() for name in ("setup.py", "pyproject.toml")):
        _mirror(path_entry, folder)  # a source folder: its version, commit, docs and patches are next to the package
    else:
        _mirror(original, folder / package)
        for metadata in path_entry.glob(f"{'_'.join(package.parts)}-*.dist-info"):
            _mirror(metadata, folder / metadata.name)


def catching_check(file: str, text: str, selection: Sequence[str], place: str = "") -> str | None:
    """The first selected check that blames the subject when the file has this text."""
    with tempfile.TemporaryDirectory(prefix="ascend-hil-fault-") as scratch:
        copy = Path(scratch, "subject")
        plant(file, text, copy)
        return blaming_check(copy, selection, cwd=copy if package_of(file) == MOCKS else root(), place=place)


def blaming_check(copy: Path, selection: Sequence[str], cwd: Path, place: str = "") -> str | None:
    """The first selected check that blames the subject when `copy` is first on the path.

    For a copy of verl, only those run that `ascend-hil review` would choose. A failure of the harness or the
    environment shows nothing about the checks, and raises.
    """
    if (copy / MAPPED_SUBJECT).is_dir():
        selection = [*selection, *arguments_for(choice_for(files_of(copy / MAPPED_SUBJECT)), copy)]
    checks, done = _pytest(selection, copy, cwd=cwd)
    blamed = next((check for check in checks if check.outcome in FAILURES and check.fault is Fault.SUBJECT), None)
    if done.returncode not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED) and not blamed:
        raise HilError(
            "the run broke without judging the changed copy", f"Its output ends:\n{(done.stdout + done.stderr)[-2000:]}"
        )
    if blamed and blamed.outcome is Outcome.TIMED_OUT and not _is_quick_without_the_fault(blamed):
        raise HilError(f"{blamed.id} timed out, and is slow without the fault too", "Run it again with less load.")
    if blamed and place:
        _require_place(blamed, place)
    return blamed.id if blamed else None


def _require_place(check: Check, expected: str) -> None:
    """The first wrong layer of a step, or the first wrong stage of a job."""
    stage = check.observations.get("first wrong stage", "no layer")
    named = f"{check.divergence.phase}: {check.divergence.layer}" if check.divergence else stage
    if named != expected:
        raise HilError(f"{check.id} names {named!r}, and not {expected!r}", "Correct the search, or the fault's entry.")


def healthy_checks(ids: Sequence[str]) -> list[Check]:
    """Those of these checks that pass on the installed subjects, or fail there as a known defect predicts."""
    checks, _ = _pytest(["--level=full", "--maxfail=0", *ids], None, cwd=root())
    return [check for check in checks if check.outcome in (Outcome.PASSED, Outcome.KNOWN_DEFECT)]


def _is_quick_without_the_fault(timed_out: Check) -> bool:
    return any(check.duration < timed_out.duration / 2 for check in healthy_checks([timed_out.id]))


def _pytest(
    selection: Sequence[str], first_on_path: Path | None, cwd: Path
) -> tuple[list[Check], subprocess.CompletedProcess[str]]:
    path = os.pathsep.join(map(str, filter(None, [first_on_path, os.environ.get("PYTHONPATH")])))
    with tempfile.TemporaryDirectory(prefix="ascend-hil-fault-run-") as folder:
        command = [sys.executable, "-m", "pytest", "-x", "--node=sim", f"--run-dir={folder}", *selection]
        done = subprocess.run(
            [*command, "-p", "no:cacheprovider"],
            cwd=cwd,
            env=os.environ | {"PYTHONPATH": path},
            capture_output=True,
            text=True,
        )
        return (load_run(Path(folder)).checks if done.returncode < 2 else []), done


def _installed_package(file: str) -> tuple[Path, Path]:
    package = package_of(file)
    folder = root() / MOCKS if package == MOCKS else locate(package, [])
    if folder is None:
        raise HilError(f"{package} is not installed", "Run `make sim` first.")
    return Path(*package.split(".")), folder


def _mirror(source: Path, target: Path) -> None:
    def link_or_copy(old: str, new: str) -> None:
        try:
            os.link(old, new)
        except OSError:
            shutil.copy2(old, new)

    ignore = shutil.ignore_patterns(".git")
    shutil.copytree(source, target, copy_function=link_or_copy, symlinks=True, ignore=ignore, dirs_exist_ok=True)
