"""`ascend-hil sim --real-torch-npu`: which wheel it takes, what it refuses, and what it leaves."""

import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from folders import write
from new_python import python

from ascend_hil.cli import main
from ascend_hil.errors import HilError
from ascend_hil.node.profile import load_profile
from ascend_hil.paths import root
from ascend_hil.record.store import load_run
from mocks.cann.cache import made_once
from mocks.cann.node import cann_variables
from mocks.cann.wheel import matching_wheel, release_for


def plant(folder, package, version, *files):
    write(folder / package, dict.fromkeys(("__init__.py", "version.py", *files), f"__version__ = '{version}'\n"))


@pytest.fixture
def refusal(tmp_path, monkeypatch, capsys):
    """Packages planted in `tmp_path` come first, pip has no index, and nothing is cached."""
    variables = {"PYTHONPATH": tmp_path, "ASCEND_HIL_CACHE": tmp_path / "cache", "PIP_NO_INDEX": 1, "CXX": "/absent"}
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))

    def run(*arguments):
        assert main(["sim", *(arguments or ("a5", "--real-torch-npu", "--", "true"))]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert not [path for path in (tmp_path / "cache").glob("*/*") if path.is_dir()]
        return line

    return run


@pytest.mark.parametrize(("torch", "release"), [("2.13.0+cpu", "2.13.0"), ("2.10.0", "2.10.0.post4")])
def test_the_release_is_the_one_that_the_vendor_pairs_with_torch(torch, release):
    assert release_for(torch) == release


@pytest.mark.parametrize(
    ("packages", "words"),
    [
        ([("torch", "2.9.1")], "needs torch 2.10 or later, and this is 2.9.1. Install the CPU build"),
        ([("torch", "2.13.0", "lib/libtorch_cuda.so")], "is a CUDA build"),
        ([("torch", "2.13.0"), ("torch_npu", "2.10.0.post4")], "is not built for torch 2.13.0"),
        ([("torch", "2.13.0", "lib/libc10.so"), ("torch_npu", "2.13.0")], "`/absent` cannot be run. Install g++"),
        pytest.param([("torch", "2.99.0")], "pip could not get torch-npu 2.99.0", marks=pytest.mark.slow),
    ],
)
def test_what_cannot_run_gets_one_line_with_the_remedy(refusal, tmp_path, packages, words):
    for package in packages:
        plant(tmp_path, *package)
    assert words in refusal()


@pytest.mark.parametrize("arguments", [("--real-torch-npu", "a5", "true"), ("a5", "--real-torch-npu", "true")])
def test_the_option_may_stand_on_either_side_of_the_profile(refusal, tmp_path, arguments):
    plant(tmp_path, "torch", "2.9.1")
    assert "the fake CANN needs" in refusal(*arguments)


def test_the_libraries_of_a_real_cann_are_taken_off_the_path(tmp_path):
    for library in ("toolkit/libascendcl.so", "driver/libascend_hal.so", "other/libz.so"):
        (tmp_path / library).parent.mkdir()
        (tmp_path / library).touch()
    base = {"LD_LIBRARY_PATH": ":".join(str(tmp_path / name) for name in ("toolkit", "other", "driver"))}
    variables = cann_variables(load_profile("a5"), tmp_path, tmp_path, Path("/fake"), base)
    assert variables["LD_LIBRARY_PATH"] == f"/fake:{tmp_path}/other"


def test_what_a_killed_build_left_is_removed_by_the_next(tmp_path):
    (tmp_path / "built.partial" / "result").mkdir(parents=True)
    (tmp_path / "built.partial" / "result" / "half").touch()
    made_once(tmp_path / "built", lambda folder, environment: (folder / "whole").touch())
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["built", "built.lock", "whole"]


@pytest.fixture
def wheel():
    try:
        return matching_wheel([])
    except HilError as error:
        pytest.skip(str(error))


@pytest.mark.slow
def test_a_command_that_is_killed_in_a_collective_leaves_nothing(wheel, tmp_path):
    program = """if True:
        import sys, torch, torch.distributed as dist
        dist.init_process_group("hccl", store=dist.HashStore(), rank=0, world_size=1)
        dist.all_reduce(total := torch.ones(1, device="npu"))
        print(total.item(), flush=True)
        sys.stdin.read()
    """
    command = [sys.executable, "-m", "ascend_hil", "sim", "a3", "--real-torch-npu", "--", sys.executable, "-c", program]
    places = {"TMPDIR": str(tmp_path), "HOME": str(tmp_path), "ASCEND_HIL_CACHE": str(wheel.parents[2])}
    environment = os.environ | places | {"PYTHONPATH": str(root())}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        assert run.stdout.readline() == b"1.0\n"
        run.kill()
        assert run.wait() == -signal.SIGKILL
        assert run.stdout.read() == b""  # no process is left that holds the pipe
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_it_runs_from_the_installed_package_and_its_record_says_simulated(wheel, tmp_path):
    python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as archive:
        archive.extractall(tmp_path / "site")
    sim = ["-m", "ascend_hil", "sim", "a5", "--real-torch-npu", "--", sys.executable]
    check = ["-m", "ascend_hil", "run", "-m", "a5", "-k", "rms_norm-float32", "--spawn", "-n0", "--run-dir=run"]
    done = python(*sim, *check, cwd=tmp_path, PYTHONPATH=str(tmp_path / "site"))
    assert f"rootdir: {tmp_path}/site/ascend_hil/_root" in done.stdout
    run = load_run(tmp_path / "run")
    (node,), (torch_npu,) = run.nodes, [each for each in run.subjects if each.name == "torch-npu"]
    assert node.simulated and torch_npu.location == str(wheel)
    assert node.torch_npu_version == torch_npu.version and "simulated" not in torch_npu.version
