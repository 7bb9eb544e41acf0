"""What doctor makes of a stack's versions and variables, and that it says so first."""

import dataclasses
import re

import pytest

from ascend_hil.defects import load_defects
from ascend_hil.doctor.diagnosis import as_json, diagnose, silent_defects
from ascend_hil.doctor.facts import facts_of_paste
from ascend_hil.doctor.software import tables
from ascend_hil.doctor.text import as_text
from ascend_hil.doctor.variables import harms
from ascend_hil.node.profile import load_profile
from ascend_hil.paths import root
from mocks.node.smi_table import info_table

PAGE = (root() / "docs" / "lab.md").read_text(encoding="utf-8")
CASES = {
    "verl's image for 0.8.0": (
        "verl 0.8.0, CANN 9.0.0, torch 2.9.0, torch_npu 2.9.0.post2, vllm 0.18.0+empty, vllm-ascend 0.18.0, "
        "triton-ascend 3.2.1, transformers 5.3.0.dev0, mindspeed 0.16.0, megatron-core 0.16.1",
        "",
        "",
    ),
    "another vLLM": ("vllm 0.14.0, vllm-ascend 0.14.0rc1", "warning:pairing", "vLLM 0.14.1, not 0.14.0"),
    "torch, by torch_npu": ("vllm-ascend 0.13.0, torch_npu 2.9.0", "warning:pairing", "torch 2.8.0, not 2.9.0"),
    "an old CANN for triton": ("triton-ascend 3.2.2, CANN 8.5.0", "warning:pairing", "CANN 9.1.0, not 8.5.0"),
    "another Megatron": ("mindspeed 0.16.0, megatron-core 0.12.1", "warning:pairing", "megatron-core 0.16, not"),
    "MindSpeed's stale number": ("mindspeed 0.12.1, megatron-core 0.18.2", "", ""),
    "old transformers": ("verl 0.9.1, transformers 4.57.1", "warning:pairing", ">=5.5.3"),
    "no row": ("vllm 0.30.0, vllm-ascend 0.30.0", "note:pairing", "no published table has a row for vllm-ascend"),
    "no row, and two series": ("vllm 0.31.0, vllm-ascend 0.30.0", "warning:pairing", "made for vLLM 0.30"),
    "a series is not judged as a release": ("torch 2.7, torch_npu 2.7.1", "", ""),
    "CANN without torch": ("torch_npu 2.9.0.post2, CANN 8.3.RC1", "warning:pairing", "with 9.0.0"),
    "expandable segments": ("PYTORCH_NPU_ALLOC_CONF=a:1,expandable_segments:True", "warning:environment", "sleep"),
    "no expandable segments": ("PYTORCH_NPU_ALLOC_CONF=expandable_segments:False", "", ""),
    "NZ": ("export VLLM_ASCEND_ENABLE_NZ=1", "warning:environment", "VLLM_ASCEND_ENABLE_NZ=0"),
    "NVIDIA's attention": (  # https://github.com/verl-project/verl/issues/3488
        "verl 0.5.0\nvllm 0.9.1\nvllm-ascend 0.9.1\nexport VLLM_ATTENTION_BACKEND=XFORMERS",
        "warning:environment",
        "V0 engine",
    ),
    "the task queue": ("TASK_QUEUE_ENABLE=2", "warning:environment", "graph mode"),
    "the rollout's own queue": ("TASK_QUEUE_ENABLE=2 VLLM_ASCEND_TASK_QUEUE_ENABLE=1", "", ""),
    "one harmful value of two": (
        "TASK_QUEUE_ENABLE=1\nTASK_QUEUE_ENABLE=2",
        "warning:conflict warning:environment",
        "",
    ),
    "saturation": ("INF_NAN_MODE_FORCE_DISABLE=1", "warning:environment", "overflow"),
    "saturation on A5": ("Ascend950DT INF_NAN_MODE_FORCE_DISABLE=1", "note:ipc", ""),
}


def live(text, profile="a3"):
    facts = facts_of_paste(f"{info_table(load_profile(profile))}\nCANN 9.0.0\nASCEND_HOME_PATH=/cann\n{text}")
    return dataclasses.replace(facts, live=True)


@pytest.mark.parametrize(("text", "expected", "said"), CASES.values(), ids=CASES)
def test_the_findings_are_exactly_these(text, expected, said):
    facts = facts_of_paste(text)
    findings = diagnose(facts)
    assert [f"{finding.level}:{finding.topic}" for finding in findings] == expected.split()
    assert said in as_text(facts, findings)


def test_a_stack_that_trains_wrong_is_ready_but_says_so_first_and_on_one_screen():
    facts = live("verl 0.9.1, transformers 5.10.4, torch 2.9.0, torch_npu 2.9.0.post2")
    lines = as_text(facts, diagnose(facts)).splitlines()
    assert re.match(r"Ready, but it has \d+ known defects that can make training wrong", lines[0])
    assert "verl-packed-state-leak" in next(line for line in lines if line.startswith("SILENT"))
    assert len(lines) <= 24
    assert as_json(facts, diagnose(facts))["ready"] is True


@pytest.mark.parametrize(
    ("text", "profile", "defect", "listed"),
    [
        ("verl 0.8.0", "a2", "verl-packed-without-boundaries", True),
        ("verl 0.9.1", "a2", "verl-packed-without-boundaries", False),
        ("verl 0.7.1", "a2", "verl-packed-without-boundaries", False),  # it has no Qwen3.5
        ("verl 0.7.1", "a2", "verl-mooncake-ack-in-weights", True),
        ("verl 0.5.0", "a2", "verl-mooncake-ack-in-weights", False),  # it has no checkpoint engine
        ("verl 0.8", "a2", "verl-packed-without-boundaries", False),
        ("verl 0.9.1", "a2", "verl-card-1-without-a-list", False),  # it crashes
        ("torch_npu 2.9.0", "a5", "torch-npu-gelu-is-tanh-on-a5", True),
        ("torch_npu 2.9.0", "a2", "torch-npu-gelu-is-tanh-on-a5", False),
    ],
)
def test_a_defect_is_listed_if_silent_and_sure_for_these_versions_and_this_chip(text, profile, defect, listed):
    assert (defect in [each.id for each in silent_defects(live(text, profile))]) == listed


def test_without_verls_release_the_verdict_says_what_it_could_not_look_up():
    facts = live("verl 0.9")
    assert "known defects were not looked up" in as_text(facts, diagnose(facts))


def test_of_a_verl_older_than_any_that_was_tried_no_defect_is_claimed():
    facts = live("verl 0.5.0")
    assert silent_defects(facts) == []
    assert "its defects are not known" in as_text(facts, diagnose(facts))


def pip_list(*without):
    rows = [
        "accelerate 1.0",
        "megatron-bridge 0.5.1",
        "megatron_core 0.18.2",
        "mooncake-transfer-engine-npu 0.3",
        "pip 25.1",
        "slime 0.3.1",
        "transformers 5.10.4",
        "verl 0.9.1 /src/verl",
        "vllm 0.23.0",
        "vllm_ascend 0.23.0",
        "xxhash 3.5",
    ]
    return "\n".join(["Package Version", "------- -------", *(row for row in rows if not row.startswith(without))])


@pytest.mark.parametrize(
    ("text", "areas", "cause"),
    [
        (pip_list(), None, ""),
        (pip_list("megatron-bridge"), ["megatron"], "no megatron-bridge"),
        (pip_list("vllm"), ["rollout"], "no vllm and no vllm-ascend"),
        (pip_list("slime"), [], "slime"),
        (pip_list("mooncake"), [], "mooncake"),
        (pip_list("pip", "vllm"), None, ""),  # filtered
        (pip_list("vllm").replace("verl", "...\nverl"), None, ""),  # shortened
        ("verl 0.9.1", None, ""),
        ("verl 0.7.1", ["fsdp", "megatron", "rollout", "job", "models"], "Move to verl 0.8.0"),
        ("transformers 4.57.6", ["fsdp", "megatron", "rollout", "job", "models"], "pip install transformers=="),
        ("vllm 0.13.0, vllm-ascend 0.18.0", ["rollout"], "is made for vLLM 0.18"),
        ("ModuleNotFoundError: No module named 'megatron.bridge'", ["megatron"], "no megatron-bridge"),
        ("verl 0.9.1\nNo module named 'vllm._C'", None, ""),
        ("WARNING: Package(s) not found: vllm_ascend, ray", ["rollout"], "no vllm-ascend"),
        ("vllm\t : not found.", ["rollout"], "no vllm."),
    ],
)
def test_an_area_is_said_not_to_run_only_where_the_paste_shows_it(text, areas, cause):
    facts = facts_of_paste(text)
    assert [list(each["areas"]) for each in as_json(facts, [])["cannot_run"]] == ([] if areas is None else [areas])
    assert cause in as_text(facts, [])


def test_the_defects_with_a_priority_are_silent():
    assert {defect.severity for defect in load_defects(root() / "suites") if defect.priority} == {"silent"}


def test_each_row_has_a_source_and_each_variable_is_in_the_manual():
    assert all(each.source.startswith("https://github.com/") for each in (*tables(), *harms()))
    assert [harm.name for harm in harms() if f"`{harm.name}" not in PAGE] == []


def test_the_manuals_example_gives_the_verdict_that_it_shows():
    *_, paste, shown = re.findall(r"```text\n(.*?)```", PAGE, re.DOTALL)
    facts = facts_of_paste(paste)
    said = as_text(facts, diagnose(facts))
    assert [line for line in shown.splitlines() if not all(part in said for part in line.split("..."))] == []
