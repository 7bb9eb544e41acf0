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

from ascend_hil.errors import HilError
from ascend_hil.paths import root
from ascend_hil.record.model import FAILURES, Fault
from ascend_hil.record.store import load_run
from ascend_hil.subjects.provenance import locate
from tools.faults.needs import package_of


@dataclass(frozen=True)
class Planted:
    id: str
    area: str
    file: str  # as imported: verl/utils/device.py
    old: str  # must stand exactly once in the file
    new: str
    caught_by: str = ""  # a -k expression that saves time; without it the whole area runs
    generation: str = "a5"
    deadline_scale: float = 1.0  # below 1 for a fault that shows as a hang
    needs: Sequence[str] = ()  # other subjects, or releases, without which it cannot show: "megatron-core>=0.18"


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
            f"fault {fault.id}: its text stands {text.count(fault.old)} times in {fault.file}",
            "Update it, or give it the releases that it `needs`.",
        )
    return text.replace(fault.old, fault.new)


def plant(file: str, text: str, folder: Path) -> None:
    """Make `folder`, first on the path, a copy of the file's package in which the file has this text."""
    package, original = _installed_package(file)
    path_entry = original.parents[len(package.parts) - 1]
    if any((path_entry / name).is_file() for name in ("setup.py", "pyproject.toml")):
        _mirror(path_entry, folder)  # a source folder: its version, commit, docs and patches lie beside the package
    else:
        _mirror(original, folder / package)
        for metadata in path_entry.glob(f"{'_'.join(package.parts)}-*.dist-info"):
            _mirror(metadata, folder / metadata.name)
    (folder / file).unlink()  # it may be a link to the installed file
    (folder / file).write_text(text)
    shutil.rmtree((folder / file).parent / "__pycache__", ignore_errors=True)


def catching_check(file: str, text: str, selection: Sequence[str]) -> str | None:
    """The first selected check that blames the subject when the file has this text."""
    with tempfile.TemporaryDirectory(prefix="ascend-hil-fault-") as scratch:
        copy, run_folder = Path(scratch, "subject"), Path(scratch, "run")
        plant(file, text, copy)
        path = os.pathsep.join(filter(None, [str(copy), os.environ.get("PYTHONPATH")]))
        command = [sys.executable, "-m", "pytest", "-x", "--node=sim", f"--run-dir={run_folder}", *selection]
        done = subprocess.run(
            [*command, "-p", "no:cacheprovider"],
            cwd=root(),
            env=os.environ | {"PYTHONPATH": path},
            capture_output=True,
            text=True,
        )
        failed = (
            [check for check in load_run(run_folder).checks if check.outcome in FAILURES] if done.returncode < 2 else []
        )
    blamed = [check.id for check in failed if check.fault is Fault.SUBJECT]
    if done.returncode and not blamed:
        raise HilError(
            f"the run broke without judging {file}", f"Its output ends:\n{(done.stdout + done.stderr)[-2000:]}"
        )
    return blamed[0] if blamed else None


def _installed_package(file: str) -> tuple[Path, Path]:
    package = package_of(file)
    folder = locate(package, [])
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
