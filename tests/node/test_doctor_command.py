"""`ascend-hil doctor`, on pastes and on live nodes."""

import importlib.util
import json
from collections import Counter
from pathlib import Path

import pytest
from new_python import python
from node_samples import captures

from ascend_hil.cli import main
from ascend_hil.doctor import torch_child
from ascend_hil.node.probe import ascend_traces
from ascend_hil.node.profile import load_profile
from ascend_hil.simulation import light_node

WORKING_TORCH_NPU = """
import types
__version__ = "0"
npu = types.SimpleNamespace(device_count=lambda: 16, get_device_name=lambda index: "Ascend910_9392")
print("[WARNING] a library's chatter", end="")
"""


@pytest.fixture
def doctor(capsys):
    def run(*arguments):
        status = main(["doctor", "--json", *map(str, arguments)])
        return status, json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def doctor_on(doctor, tmp_path):
    def run(profile, torch_npu_source):
        (tmp_path / "torch_npu.py").write_text(torch_npu_source)
        with light_node(load_profile(profile), tmp_path, environment={"PYTHONPATH": str(tmp_path)}):
            return doctor()

    return run


@pytest.mark.parametrize(("path", "entry"), captures("info_"))
def test_each_capture_is_read_as_its_index_expects(doctor, path, entry):
    status, report = doctor("--from-smi", path)
    expected = entry["expected"]
    assert status == 0 and report["ready"] is not True
    assert report["generation"] == {"A2": "a2", "A3": "a3", "A5": "a5"}.get(entry["generation"], "other")
    assert report["driver_version"] == expected["driver_version"]
    users = Counter()
    for read, true in zip(report["devices"], expected["devices"], strict=True):
        assert (read["card"], read["chip"], read["health"]) == (true["npu_id"], true["chip_id"] or 0, true["health"])
        assert (read["memory_used_mb"], read["memory_total_mb"]) == (true["mem_used_mb"], true["mem_total_mb"])
        assert true["phy_id"] in (None, read["physical_id"]) and read["name"] in expected["names"]
        users[str(read["card"])] += len(read["processes"])
    assert users == Counter(expected["processes_per_npu"])


@pytest.mark.parametrize(
    ("content", "said"),
    [(None, "cannot read"), (b"\x89PNG\0\xff", "holds no `npu-smi info` table"), (b"|" * (5 << 20), "larger than 4")],
    ids=["missing", "a screenshot", "huge"],
)
def test_a_file_that_is_no_paste_gets_one_line(content, said, tmp_path, capsys):
    if content:
        (tmp_path / "smi.txt").write_bytes(content)
    assert main(["doctor", "--from-smi", str(tmp_path / "smi.txt")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert said in line


def test_a_machine_without_ascend_is_told_so_without_importing_torch():
    if ascend_traces():
        pytest.skip("this machine has Ascend software")
    program = "import sys; from ascend_hil.cli import main; print(main(['doctor']), 'torch' in sys.modules)"
    said = python("-c", program).stdout
    assert "no trace of Ascend" in said and said.endswith("1 False\n")


def test_a_sound_node_is_ready_and_says_when_it_is_simulated(doctor_on):
    status, report = doctor_on("a3", WORKING_TORCH_NPU)
    assert (status, report["ready"], report["simulated"]) == (0, True, True)
    assert (report["soc_name"], report["cann_version"]) == ("Ascend910_9392", "9.0.0")
    assert report["weight_path"]["path"] == "ipc"


@pytest.mark.parametrize(
    ("source", "said", "remedy"),
    [
        (
            "raise RuntimeError('Failed to load') from ImportError('libhccl.so: no')",
            "ImportError: libhccl.so",
            "set_env",
        ),
        ("raise RuntimeError('Two accelerators cannot be used')", "Two accelerators", "CPU build"),
        ("import os; os.kill(os.getpid(), 9)", "ended Python (Killed)", "set_env"),
        ("import time; time.sleep(60)", "gave no answer", "dmesg"),
    ],
)
def test_a_broken_torch_is_one_finding_and_the_rest_is_still_reported(doctor_on, monkeypatch, source, said, remedy):
    if said == "gave no answer":
        monkeypatch.setattr(torch_child, "TIMEOUT_SECONDS", 0.2)
    status, report = doctor_on("a3", source)
    (error,) = [finding for finding in report["findings"] if finding["level"] == "error"]
    assert status == 1 and said in error["problem"] and remedy in error["remedy"]
    assert (report["generation"], report["driver_version"], len(report["devices"])) == ("a3", "25.3.rc1", 16)


def test_cards_that_npu_smi_cannot_reach_are_unavailable_not_absent(doctor_on):
    status, report = doctor_on("a2-dcmi-failure", WORKING_TORCH_NPU)
    assert status == 1 and "unavailable" in report["findings"][0]["problem"]


@pytest.mark.skipif(importlib.util.find_spec("verl") is None, reason="install verl to compare doctor with it")
@pytest.mark.slow
def test_the_predicted_weight_path_is_the_one_that_verl_takes(tmp_path):
    answer = python(Path(__file__).with_name("verl_weight_paths.py"), tmp_path)
    predicted, taken = json.loads(answer.stdout.splitlines()[-1])
    assert predicted == taken
    assert set(taken.values()) == {"ipc", "shared-memory", "fails"}


@pytest.mark.parametrize("simulated", [True, False])
def test_only_a_real_a5_is_asked_for_hccls_files(doctor_on, monkeypatch, simulated):
    monkeypatch.setattr("ascend_hil.doctor.facts.absent_hccl_files", lambda: ("/etc/hccl_rootinfo.json",))
    if not simulated:
        monkeypatch.setattr("ascend_hil.node.smi.simulated_profile", lambda: None)
    _, report = doctor_on("a5", WORKING_TORCH_NPU.replace("16", "8").replace("Ascend910_9392", "Ascend950DT_9582"))
    assert ("hccl-files" in [finding["topic"] for finding in report["findings"]]) != simulated
