"""Each state of a node that doctor should notice, and that it notices nothing else."""

import dataclasses

import pytest

from ascend_hil.doctor.devices import RAY_NOSET_VARIABLE
from ascend_hil.doctor.diagnosis import diagnose, is_ready
from ascend_hil.doctor.facts import facts_of_paste
from ascend_hil.doctor.model import Verl
from ascend_hil.doctor.software import ROOT_INFO, absent_hccl_files
from ascend_hil.doctor.text import as_text
from ascend_hil.doctor.weights import weight_path
from ascend_hil.errors import HilError
from ascend_hil.lab.pool import DevicePool
from ascend_hil.node.profile import load_profile
from mocks.node.smi_table import info_table

MASK = "ASCEND_RT_VISIBLE_DEVICES"
AUTO_PORTS = {"HCCL_HOST_SOCKET_PORT_RANGE": "auto", "HCCL_NPU_SOCKET_PORT_RANGE": "auto"}


def node(name="a2", cards=None, environment=None, **changes):
    """The facts of a live node with a sound stack, but for `changes`."""
    profile = load_profile(name).with_cards(cards) if cards else load_profile(name)
    sound = {
        "live": True,
        "soc_name": profile.soc_name,
        "cann_version": "9.1.0",
        "torch_version": "2.10.0+cpu",
        "torch_npu_version": "2.10.0.post4",
        "verl": Verl("0.9.1"),
        "shm_free_mb": 500_000,
        "environment": {"ASCEND_HOME_PATH": "/cann"} | (environment or {}),
    }
    return dataclasses.replace(facts_of_paste(info_table(profile)), **sound | changes)


CASES = {
    "a sound A2": (node(), "", ""),
    "a sound A3 with booked dies": (node("a3", environment={MASK: "8,9,10,11"}, torch_device_count=4), "", ""),
    "A5's disputed IPC": (node("a5"), "note:ipc", 'pytest -m "a5 and ipc"'),
    "A5 on an older verl": (node("a5", verl=Verl("0.9.0", knows_a5=False)), "warning:ipc", "verl 0.9.1"),
    "A5 without HCCL's topology": (
        node("a5", absent_hccl_files=(ROOT_INFO,)),
        "warning:hccl-files note:ipc",
        ROOT_INFO,
    ),
    "A5 without a route": (node("a5", absent_hccl_files=("/lib/route.conf",)), "note:hccl-files note:ipc", "route"),
    "A2 without A5's files": (node(absent_hccl_files=(ROOT_INFO,)), "", ""),
    "an old driver": (node("a2-old-driver"), "note:ipc", "driver 24.1.rc2 is below 25.3.RC1"),
    "no room for a bucket": (node("a2-old-driver", shm_free_mb=64), "error:shm note:ipc", "--shm-size"),
    "Docker's default shm": (node(shm_free_mb=64), "warning:shm", "64 MB free"),
    "the overseas name": (node(soc_name="A2G3"), "", ""),
    "another kind of chip": (node("310p"), "error:generation", "Ascend310P3 is not an A2, A3 or A5"),
    "an alarm": (node("a2-alarm"), "error:health", "npu-smi info -t health -i 0 -c 0"),
    "an alarm outside the mask": (node("a2-alarm", environment={MASK: "1,2"}), "warning:health", "Alarm"),
    "busy cards": (node("a2-busy"), "warning:busy warning:hccl-ports", "--devices 2,3,4,5,6,7"),
    "no free card": (node("a2-busy", [0, 1], AUTO_PORTS), "error:busy", "1 by a job that npu-smi does not list"),
    "busy cards outside the mask": (node("a2-busy", environment={MASK: "2,3"}), "", ""),
    "a taken port": (node(listening_ports=frozenset({22, 60003})), "warning:hccl-ports", "port 60003"),
    "a moved base port": (node(environment={"HCCL_IF_BASE_PORT": "50000"}, listening_ports=frozenset({60003})), "", ""),
    "no card 1": (node("a2-only-card-5"), "error:card-1", "export ASCEND_VISIBLE_DEVICES=5"),
    "no card 1, and a range": (node(cards=[4, 5], environment={"ASCEND_VISIBLE_DEVICES": "4-5"}), "error:card-1", "=4"),
    "no card 1, but a die's id": (node("a3", [4], {"ASCEND_VISIBLE_DEVICES": "8,9"}), "", ""),
    "card ids as the mask": (node(cards=[0, 1, 3, 4], environment={MASK: "0,1,3,4"}), "error:mask", f"{MASK}=0,1,2,3`"),
    "an unsorted mask": (node(environment={MASK: "1,0"}), "error:mask", f"{MASK}=0,1`"),
    "a range as the mask": (node(environment={MASK: "0-3"}), "error:mask", "silently read as 0."),
    "an empty mask": (node(environment={MASK: ""}), "error:mask", "hides every device"),
    "Ray's ids": (node(environment={MASK: "4,5", RAY_NOSET_VARIABLE: "1"}), "warning:ray-mask", "set_device"),
    "Ray's ids from zero": (node(environment={MASK: "0,1", RAY_NOSET_VARIABLE: "1"}), "", ""),
    "devices that torch misses": (node(torch_device_count=0), "error:device-count", "sees 0 devices"),
    "set_env.sh not run": (node(environment={"ASCEND_HOME_PATH": ""}), "warning:cann", "set_env.sh"),
    "another torch": (node(torch_version="2.9.0"), "error:pairing", "CPU build of torch 2.10.0"),
    "an older CANN": (node(cann_version="8.5.0"), "warning:pairing", "with 9.1.0"),
    "a beta of the paired CANN": (node(cann_version="9.1.0-beta.3"), "", ""),
    "torch_npu too old for A5": (node("a5", torch_npu_version="2.10.0.post2"), "warning:pairing note:ipc", "post4"),
    "a later patch of the paired CANN": (
        node(torch_version="2.9.0", torch_npu_version="2.9.0", cann_version="8.5.2"),
        "",
        "",
    ),
    "a row of vllm-ascend's": (node(torch_npu_version="2.10.0.post2", cann_version="9.0.0"), "", ""),
    "no row": (node(torch_npu_version="2.10.0.post1", cann_version="9.0.0"), "note:pairing", "unknown"),
}


@pytest.mark.parametrize(("facts", "expected", "said"), CASES.values(), ids=CASES)
def test_the_findings_are_exactly_these_and_each_has_a_remedy(facts, expected, said):
    findings = diagnose(facts)
    assert [f"{finding.level}:{finding.topic}" for finding in findings] == expected.split()
    assert all(finding.remedy for finding in findings)
    text = as_text(facts, findings)
    assert said in text
    assert text.splitlines()[0].startswith("Not ready" if "error" in expected else "Ready")


@pytest.mark.parametrize(("name", "path"), [("a2", "unknown"), ("a2-old-driver", "shared-memory"), ("a5", "ipc")])
def test_a_paste_gives_the_weight_path_only_where_cann_cannot_change_it(name, path):
    assert weight_path(facts_of_paste(info_table(load_profile(name)))).path == path


def test_a_node_is_not_ready_where_the_pool_finds_no_device():
    facts = node()
    warning = tuple(dataclasses.replace(device, health="Warning") for device in facts.devices)
    facts.smi = dataclasses.replace(facts.smi, devices=warning)
    with pytest.raises(HilError, match="no device is free"):
        DevicePool(warning)
    assert is_ready(facts, diagnose(facts)) is False


def test_a_paste_that_is_cut_before_card_1_is_not_said_to_lack_it():
    cut = "\n".join(info_table(load_profile("a2")).splitlines()[:9])
    assert [finding.topic for finding in diagnose(facts_of_paste(cut))] == ["paste"]


def test_a_paste_cannot_send_control_codes_to_the_terminal():
    facts = facts_of_paste(info_table(load_profile("a2-busy")).replace("python3", "\x1b]0;x\x07"))
    assert as_text(facts, diagnose(facts)).replace("\n", "").isprintable()


def test_hccls_topology_counts_in_either_spelling_and_not_as_a_folder(tmp_path):
    for folder in ("etc/hccl_rootinfo.json", "etc/hixlep"):
        (tmp_path / folder).mkdir(parents=True)
    assert absent_hccl_files(tmp_path) == (ROOT_INFO, "/lib/route.conf", "/dev/ummu", "/dev/uburma")
    (tmp_path / "etc/hccl_rootInfo.json").write_text("{}")
    assert ROOT_INFO not in absent_hccl_files(tmp_path)
