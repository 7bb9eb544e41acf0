"""The fake npu-smi as a program, and the light node that puts it in place."""

import dataclasses
import importlib
import os
import platform
import re
import shutil
import subprocess
import sys

import pytest
from node_samples import captures

from ascend_hil.doctor.facts import facts_of_paste
from ascend_hil.doctor.recording import record
from ascend_hil.errors import HilError
from ascend_hil.node.profile import load_profile
from ascend_hil.node.smi_text import parse_fields
from ascend_hil.simulation import light_node
from mocks.node.smi_table import info_table


@pytest.fixture
def ask(tmp_path):
    def ask(profile, arguments):
        with light_node(load_profile(profile) if isinstance(profile, str) else profile, tmp_path):
            return subprocess.run(["npu-smi", *arguments.split()], capture_output=True, text=True)

    return ask


@pytest.mark.parametrize(
    ("profile", "arguments", "status", "said"),
    [
        ("a2-only-card-5", "info -t board -i 5", 0, "Software Version               : 25.5.2\n"),
        ("a2-only-card-5", "info -i 5 -t board", 0, "Software Version"),
        ("a2-only-card-5", "info -t board -i 1", 215, "Invalid card id.\nError parameter of -i\n"),
        ("a2-only-card-5", "info -l", 0, "NPU ID                         : 5\n"),
        ("a3", "info -t board -i 8", 215, "Invalid card id."),
        ("a3", "info -t health -i 7 -c 1", 0, "Health Status                  : OK\n"),
        ("a2-alarm", "info -t health -i 0 -c 0", 0, ": Alarm\n"),
        ("a2", "info -m", 0, "Mcu\n"),
        ("a5", "info -m", 0, "Slot ID"),
        ("a5", "info -t board -i 0", 0, "Chip Name                      : Ascend950DT\n"),
        ("a5", "info -t board -i 0 -c 0", 215, "Error parameter of -c"),
        ("a2-dcmi-failure", "info -l", 172, "because the device is used. ret is -8020\n"),
        ("a2", "info -t ecc -i 0", 64, "does not model: info -t ecc -i 0\n"),
        ("a2", "info -t board -i", 64, "does not model"),
        ("a2", "", 64, "does not model"),
    ],
)
def test_answers_and_errors_all_go_to_stdout(ask, profile, arguments, status, said):
    answer = ask(profile, arguments)
    assert (answer.returncode, answer.stderr) == (status, "")
    assert said in answer.stdout


@pytest.mark.parametrize("version", ["", "'; exit 9; '", "$(exit 9) `exit 9` %s \\n $HOME"])
def test_odd_values_stay_text(ask, version):
    answer = ask(
        dataclasses.replace(load_profile("a2"), name="x\nexit 9", driver_version=version), "info -t board -i 1"
    )
    assert parse_fields(answer.stdout)["Software Version"] == version


@pytest.mark.parametrize(("path", "entry"), captures("error_dcmi"))
def test_a_dcmi_failure_is_printed_as_captured(ask, path, entry):
    answer = ask(dataclasses.replace(load_profile("a2"), smi_failure=entry["expected"]["ret"]), "info")
    assert (answer.stdout, answer.returncode) == (path.read_text(), entry["exit_code"])


@pytest.mark.parametrize(("path", "entry"), captures(("info_a2_910b2", "info_a2_910b4", "info_a3", "info_310p")))
def test_a_replayed_capture_has_its_columns_where_the_capture_has_them(path, entry):
    def shape(text):
        rows = [line.rstrip() for line in text.splitlines() if line.startswith("|")]
        return [[mark.start() for mark in re.finditer(r"[|/]", row)] for row in rows]

    real = path.read_text()
    replayed = info_table(record(facts_of_paste(real), {}).profile)
    assert shape(replayed)[: len(shape(real))] == shape(real)


def test_the_light_node_restores_everything_even_after_a_failure(tmp_path, monkeypatch):
    held = object()
    monkeypatch.setitem(sys.modules, "torch_npu", held)
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "3")
    before = dict(os.environ), platform.machine()
    profile = dataclasses.replace(load_profile("a3"), architecture="riscv64")
    variables = {"ASCEND_HOME_PATH": None, "ASCEND_VISIBLE_DEVICES": "8"}
    with pytest.raises(KeyError), light_node(profile, tmp_path, environment=variables) as files:
        assert importlib.import_module("torch_npu").npu.device_count() == 16
        assert (platform.machine(), files.cann_info.parent.name) == ("riscv64", "riscv64-linux")
        assert {name: os.environ.get(name) for name in variables} == variables
        raise KeyError
    assert (dict(os.environ), platform.machine()) == before
    assert sys.modules["torch_npu"] is held
    assert not list(tmp_path.iterdir())


def test_deleting_the_fake_does_not_uncover_another_npu_smi(tmp_path):
    with light_node(load_profile("a2"), tmp_path), light_node(load_profile("a5"), tmp_path) as inner:
        inner.smi.unlink()
        assert shutil.which("npu-smi") is None


def test_a_folder_that_path_cannot_name_is_refused(tmp_path):
    with pytest.raises(HilError, match="cannot be run from"), light_node(load_profile("a2"), tmp_path / "a:b"):
        pass
