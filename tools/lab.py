"""The archive for an air-gapped node: the suite and its few wheels, for a chosen Python and architecture."""

import argparse
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

from ascend_hil import __version__
from ascend_hil.errors import HilError
from ascend_hil.paths import root
from ascend_hil.subjects.checkouts import checkout_commit, checkout_is_dirty, write_manifest

IMAGES_PYTHON = "3.12"  # of verl's current images
_CARRIED = (
    "ascend_hil",
    "suites",
    "fixtures",
    "mocks",
    "reports",
    "docs",
    "conftest.py",
    "pytest.ini",
    "README.md",
    "README.zh.md",
    "LICENSE",
)
_FROM_THE_IMAGE = ("numpy",)  # arrays travel between pytest and the ranks, so both must use one numpy
_LEFT_BEHIND = shutil.ignore_patterns("__pycache__", "node_modules", "runs", "latest", "history")


def build(python: str, arch: str, out: Path) -> Path:
    name = f"ascend-hil-{__version__}-py{python}-{arch}"
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        folder = Path(scratch, name)
        _copy_suite(folder)
        _install_wheels(folder / "lib", python, arch)
        write_launchers(folder / "bin", python, arch)
        archive = Path(scratch, f"{name}.tar.gz")
        with tarfile.open(archive, "w:gz") as tar:
            tar.add(folder, name, filter=_anonymous)
        return archive.replace(out / archive.name)


def _copy_suite(folder: Path) -> None:
    folder.mkdir()
    for source in (root() / name for name in _CARRIED):
        if source.is_dir():
            shutil.copytree(source, folder / source.name, ignore=_LEFT_BEHIND)
        else:
            shutil.copy(source, folder)
    # The node has no git, so the commit travels with digests by which an edit still shows.
    if (commit := checkout_commit(root())) and checkout_is_dirty(root(), root()) is False:
        write_manifest(folder, commit)


def _install_wheels(lib: Path, python: str, arch: str) -> None:
    declared = tomllib.loads((root() / "pyproject.toml").read_text(encoding="utf-8"))["project"]["dependencies"]
    wanted = [text for text in declared if Requirement(text).name not in _FROM_THE_IMAGE]
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary=:all:"]
    command += [f"--target={lib}", f"--python-version={python}", f"--platform=manylinux2014_{arch}"]
    command += [f"--platform=manylinux_2_28_{arch}", f"--constraint={root() / 'requirements' / 'lock.txt'}", *wanted]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise HilError(
            f"pip cannot get the wheels: {done.stderr.strip().splitlines()[-1]}", "Build on a connected machine."
        )
    shutil.rmtree(lib / "bin", ignore_errors=True)  # its scripts name this machine's Python


def write_launchers(folder: Path, python: str, arch: str) -> None:
    folder.mkdir()
    script = Path(__file__).with_name("lab_launcher.sh").read_text().replace("@PYTHON@", python).replace("@ARCH@", arch)
    for name in ("pytest", "ascend-hil"):
        (folder / name).write_text(script)
        (folder / name).chmod(0o755)


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.lab", description=__doc__)
    parser.add_argument("--python", choices=("3.11", "3.12"), default=IMAGES_PYTHON)
    parser.add_argument(
        "--arch", choices=("aarch64", "x86_64"), default="aarch64", type=lambda text: text.replace("-", "_")
    )
    parser.add_argument("--out", type=Path, default=Path("dist"))
    args = parser.parse_args()
    try:
        print(build(args.python, args.arch, args.out))
    except HilError as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
