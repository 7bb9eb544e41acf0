"""The build script, with a stand-in for torch and for the compiler."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ascend_hil.paths import root

COMPILER = '#!/bin/sh\necho run >> "$0.runs"\nsleep ${LAG:-0}\nuntil [ "$1" = -o ]; do shift; done\ncat /bin/sh >"$2"\n'


@pytest.fixture
def folder(tmp_path):
    fake = root() / "mocks" / "site" / "torch_npu"
    shutil.copytree(fake / "csrc", tmp_path / "csrc")
    shutil.copy(fake / "_build.py", tmp_path)
    (tmp_path / "torch" / "include" / "ATen").mkdir(parents=True)
    (tmp_path / "torch" / "__init__.py").write_text("raise SystemExit('torch was imported')")
    (tmp_path / "torch" / "version.py").write_text("__version__ = '2.13.0'")
    (tmp_path / "compiler").write_text(COMPILER)
    (tmp_path / "compiler").chmod(0o755)
    return tmp_path


def start(folder, **changes):
    environment = {"PATH": os.defpath, "CXX": str(folder / "compiler"), "ASCEND_HIL_CACHE": str(folder / "cache")}
    command = [sys.executable, "-S", folder / "_build.py"]
    return subprocess.Popen(
        command, env=environment | changes, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def built(process):
    output, errors = process.communicate()
    assert process.returncode == 0, errors
    return Path(output.strip())


def refusal(process):
    _, errors = process.communicate()
    assert process.returncode == 1
    (line,) = errors.splitlines()
    return line


def test_racing_builds_compile_once(folder):
    (library,) = set(map(built, [start(folder, LAG="0.2") for _ in range(3)]))
    assert library.parent == folder / "cache" / "device"
    assert (folder / "compiler.runs").read_text() == "run\n"
    assert built(start(folder, CXX="/absent")) == library


@pytest.mark.parametrize("kept", [0, 0.5, 0.999])
def test_a_truncated_library_is_rebuilt(folder, kept):
    library = built(start(folder))
    whole = library.read_bytes()
    library.write_bytes(whole[: int(len(whole) * kept)])
    assert built(start(folder)).read_bytes() == whole


@pytest.mark.parametrize("changed", ["csrc/memory.h", "csrc/device.cpp", "torch/version.py"])
def test_a_change_gives_another_library(folder, changed):
    before = built(start(folder))
    (folder / changed).write_text("changed")
    assert built(start(folder)) != before


def test_an_unusable_cache_falls_back_to_a_private_folder(folder):
    library = built(start(folder, ASCEND_HIL_CACHE=str(folder / "compiler"), TMPDIR=str(folder)))
    assert library.parents[1] == folder / f"ascend-hil-cache-{os.getuid()}"
    assert library.parents[1].stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(("compiler", "words"), [("/absent", "Install g++"), ("'", "Install g++"), ("false", ".log")])
def test_a_bad_compiler_is_one_line_and_caches_nothing(folder, compiler, words):
    assert words in refusal(start(folder, CXX=compiler))
    assert not list(folder.glob("cache/device/*.so"))


def test_a_missing_torch_is_one_line(folder):
    shutil.rmtree(folder / "torch")
    assert "needs torch" in refusal(start(folder))
