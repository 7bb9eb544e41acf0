"""The wheel and the lab archive, used as their users would."""

import os
import platform
import subprocess
import sys
import tarfile
import zipfile

import pytest
from folders import STRAY_PLUGIN, write

from ascend_hil.paths import root
from ascend_hil.record.model import Outcome
from ascend_hil.record.store import load_run
from tools.lab import build, write_launchers

PYTHON = "{}.{}".format(*sys.version_info)


def assert_passes(command, folder, **environment):
    done = subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert {check.outcome for check in load_run(folder / "reports" / "latest").checks} == {Outcome.PASSED}
    assert (folder / "reports" / "latest" / "index.html").exists()
    return done.stdout


@pytest.mark.slow
def test_the_wheel_installs_one_name_and_runs_from_any_folder(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=root(), check=True)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        archive.extractall(tmp_path / "site")
    assert {name.partition("/")[0] for name in names if ".dist-info" not in name.partition("/")[0]} == {"ascend_hil"}
    assert not [name for name in names if "/runs/" in name or "/latest" in name]

    command = [sys.executable, "-m", "ascend_hil", "run", "-m", "a5", "-k", "ipc_works"]
    output = assert_passes(command, tmp_path, PYTHONPATH=str(tmp_path / "site"))
    assert f"rootdir: {tmp_path}/site/ascend_hil/_root" in output

    job = ["engine.strategy=fsdp", "model.use_remove_padding=False", "trainer.n_gpus_per_node=1"]
    command = [sys.executable, "-m", "ascend_hil", "recipe", "--node=sim", "--like=2B", *job]
    assert assert_passes(command, tmp_path, PYTHONPATH=str(tmp_path / "site")).startswith("RIGHT")


@pytest.mark.slow
def test_the_lab_archive_runs_its_own_pytest_and_no_other_plugin(tmp_path):
    with tarfile.open(build(PYTHON, platform.machine(), tmp_path / "lab")) as archive:
        archive.extractall(tmp_path / "lab", filter="data")
    [unpacked] = (tmp_path / "lab").glob("ascend-hil-*/")
    image = write(tmp_path / "image", STRAY_PLUGIN)
    for module in ("stray", "pytest"):
        (image / f"{module}.py").write_text(f"raise SystemExit('the {module} of the image was imported')")

    command = [unpacked / "bin" / "pytest", "-m", "a5", "-k", "ipc_works", "-n1"]
    assert_passes(command, tmp_path, PYTHON=sys.executable, PYTHONPATH=str(image), PYTEST_PLUGINS="stray")

    assert not list(image.rglob("*.pyc"))
    assert (unpacked / "lib" / "allure_pytest" / "plugin.py").is_file()


def test_the_lab_archive_refuses_another_python(tmp_path):
    write_launchers(tmp_path / "bin", "3.99", platform.machine())
    environment = {"PYTHON": sys.executable, "PATH": os.defpath}
    done = subprocess.run([tmp_path / "bin" / "ascend-hil"], env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("This archive is for Python 3.99")


def test_the_lab_archive_keeps_bytecode_elsewhere_when_its_folder_is_read_only(tmp_path):
    launcher = tmp_path / "bin" / "ascend-hil"
    write_launchers(launcher.parent, PYTHON, platform.machine())
    (tmp_path / ".bytecode").touch()  # even root cannot make the folder now
    python = tmp_path / "python"
    python.write_text('#!/bin/sh\nprintf %s "$PYTHONPYCACHEPREFIX"\n')
    python.chmod(0o755)
    environment = {"PYTHON": str(python), "PATH": os.defpath, "TMPDIR": str(tmp_path)}

    first, second = (subprocess.check_output(["sh", launcher], env=environment, text=True) for _ in range(2))

    private = tmp_path / f"ascend-hil-bytecode-{os.getuid()}"
    assert first == second == str(private)
    assert private.stat().st_mode & 0o777 == 0o700
