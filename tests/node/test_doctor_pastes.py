"""Reading versions and variables from what people paste."""

import json
import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from node_samples import quick

from ascend_hil.cli import main
from ascend_hil.doctor.diagnosis import as_json, diagnose
from ascend_hil.doctor.facts import facts_of_paste
from ascend_hil.doctor.text import as_text
from ascend_hil.doctor.variables import harmless_environment
from ascend_hil.errors import HilError
from ascend_hil.files import read_own_toml
from ascend_hil.node.profile import load_profile
from ascend_hil.paths import DATA
from mocks.node.smi_table import info_table

A2 = info_table(load_profile("a2"))
FORMS = {
    "pip list": (
        "Package  Version\n---- ----\ntorch  2.9.0+cpu\ntorchvision  0.24.0\nverl  0.8.0  /src/verl\n"
        "sentence-transformers  5.1.0\nmindspeed_llm  0.0.1\ntriton  3.5.0\ntriton_ascend  3.2.1",
        "torch=2.9.0+cpu verl=0.8.0 triton-ascend=3.2.1",
    ),
    "pip freeze": ("torch-npu==2.9.0.post2\nvllm_ascend==0.18.0", "torch-npu=2.9.0.post2 vllm-ascend=0.18.0"),
    "pip show": (
        "Name: vllm\nVersion: 0.18.0+empty\nRequires: torch\n---\nName: ray\nVersion: 2.4.0",
        "vllm=0.18.0+empty",
    ),
    "pip's JSON": ('[{"name": "verl", "version": "0.9.1"}, {"name": "ray", "version": "1.5.0"}]', "verl=0.9.1"),
    "conda list": ("torch-npu  2.8.0.post2  pypi_0  pypi", "torch-npu=2.8.0.post2"),
    "a wheel's path": ("torch_npu @ file:///t/torch_npu-2.8.0-cp311-cp311-linux_aarch64.whl", "torch-npu=2.8.0"),
    "collect_env": (
        "PyTorch version: 2.9.0\nCUDA used to build PyTorch: 12.1\nNvidia driver version: 535.104.05\n"
        "[pip3] torch==2.9.0+cpu\nvLLM Ascend Version: 0.18.1.dev5+g1a2b (git sha: 1a2b)",
        "torch=2.9.0+cpu vllm-ascend=0.18.1.dev5+g1a2b",
    ),
    "verl's diagnose.py": (
        "-----Pip Info-----\nVersion : 25.1.1\nvllm\t : 0.13.0\n----------verl Info-----------\nVersion   : 0.7.1",
        "vllm=0.13.0 verl=0.7.1",
    ),
    "a table": ("| **torch\\_npu** | `2.9.0` |\n| Driver (HDK) | v25.5.0 |", "torch-npu=2.9.0 driver=25.5.0"),
    "a table on its side": ("| Python | CANN | verl |\n|-|-|-|\n| 3.11 | 9.0.0 | v0.8.0 |", "cann=9.0.0 verl=0.8.0"),
    "a table in another order": ("| 1a2b | 0.18.0 | vllm |", "vllm=0.18.0"),
    "a table in HTML": ("<tr><td>CANN</td><td>9.0.0</td></tr>", "cann=9.0.0"),
    "an issue form": ("### CANN version\n\n8.5.0\n\n### verl\n\nmain", "cann=8.5.0"),
    "Chinese labels": ("驱动版本\uff1a25.2.0\uff0cCANN 版本为8.3rc1。", "driver=25.2.0 cann=8.3.rc1"),
    "a Chinese sentence": ("硬件是A2、python=3.11、Cann 8.3.RC1\uff0c按文档装的环境", "cann=8.3.RC1"),
    "names in pairs": (
        "torch / torch_npu: 2.9.0 / 2.9.0 post2\nvLLM & vLLM-Ascend: 0.18.0\n固件/驱动: 7.7.0.1/25.2.0",
        "torch=2.9.0 torch-npu=2.9.0.post2 vllm=0.18.0 vllm-ascend=0.18.0 driver=25.2.0",
    ),
    "branches": ("MindSpeed: 2.3.0_core_r0.12.1\nMegatron-LM core_v0.12.1", "mindspeed=0.12.1 megatron-core=0.12.1"),
    "a sentence": ("We run verl 0.9.1 on CANN 9.1.0-beta.1.", "verl=0.9.1 cann=9.1.0-beta.1"),
    "demands": (
        "vllm 0.11.0 requires torch==2.8.0, but you have torch 2.7.1\ntransformers>=4.57.0\nCANN 8.5.0 or later",
        "vllm=0.11.0 torch=2.7.1",
    ),
    "a notice": ("a.py:3: FutureWarning: PyTorch 2.4 changed this\ntorch 2.9.0", "torch=2.9.0"),
    "a prompt": ("(verl-0.5.0) [me@torch2.1 ~]$ pip list\nverl 0.9.1", "verl=0.9.1"),
    "verl's image": ("r.example/ascend/verl:verl-8.5.0-a3-ubuntu22.04-py3.11-v0.7.1", "cann=8.5.0 verl=0.7.1"),
    "verl's newer image": (
        "r.example/verl:v0.8.0-cann9.0.0-torch_npu2.9.0.post2-910b-ubuntu22.04-py3.11-vllm",
        "verl=0.8.0 cann=9.0.0 torch-npu=2.9.0.post2",
    ),
    "vllm-ascend's image": ("r.example/ascend/vllm-ascend:v0.13.0rc1-a3-openeuler", "vllm-ascend=0.13.0rc1"),
    "the driver's file": ("Version=25.2.0\nascendhal_version=7.35.23", "driver=25.2.0"),
    "CANN's folder": ("export ASCEND_HOME_PATH=/opt/Ascend/cann-9.0.0", "cann=9.0.0"),
    "diagnose.py, with what verl's import printed": (  # https://github.com/verl-project/verl/issues/7416
        "-----Pip Info-----\nVersion : 26.0.1\n----------verl Info-----------\nno plugin for vllm\nVersion   : 0.9.0\n"
        "Directory : /src/verl\n----------Platform Info----------\nversion : 1.2.0\nCANN:9.0.1\nHDK:25.5.0",
        "verl=0.9.0 cann=9.0.1 driver=25.5.0",
    ),
    "diagnose.py, without verl": (
        "-----verl Info-----\nNo module\n-----Platform Info-----\nVersion : 1.2.0\ntorch 2.9.0",
        "torch=2.9.0",
    ),
    "a ModelArts image": (  # https://github.com/modelscope/ms-swift/issues/8173
        "NPU 910B2\uff0cdriver 25.3.rc1, pytorch_2.7.1-cann_8.3.rc1-py_3.11-hce_2.0.0000-aarch64-snt9b",
        "driver=25.3.rc1 torch=2.7.1 cann=8.3.rc1",
    ),
    "a ModelArts image, changed": ("pytorch_2.1.0-cann_8.0.rc1-py_3.9-euler\ntorch 2.7.1", "torch=2.7.1 cann=8.0.rc1"),
    # https://github.com/vllm-project/vllm-ascend/issues/5544
    "two names and one version": ("With verl + vllm-ascend(v0.11.0) the answers get worse.", "vllm-ascend=0.11.0"),
    "three names and one version": ("slime and vllm / vllm-ascend 0.11.0", "vllm=0.11.0 vllm-ascend=0.11.0"),
    "a driver and its build": (f"{A2}\nHDK: 25.5.1.B030", "driver=25.5.1.B030"),
}


def toolkit(version, path):
    return f"package_name=Ascend-cann-toolkit\nversion={version}\narch=aarch64\npath={path}\n"


def answer(text):
    facts = facts_of_paste(text)
    return as_text(facts, diagnose(facts))


@pytest.mark.parametrize(("text", "expected"), FORMS.values(), ids=FORMS)
def test_each_form_gives_exactly_these_versions(text, expected):
    facts = facts_of_paste(text)
    assert (facts.versions, facts.conflicts) == (dict(pair.split("=") for pair in expected.split()), {})


@quick
@given(
    st.permutations([("torch", "2.9.0+cpu"), ("torch-npu", "2.9.0.post2"), ("cann", "8.3.RC1"), ("vllm", "0.18.0")]),
    st.sampled_from(["{} {}", "{}=={}", "- **{}**: `{}`", "| {} | {} |", "{}版本\uff1a{}", "> {}\t{}", "{}: v{}"]),
    st.sampled_from(["\n", "\r\n", "\n\n", ", ", "\uff1b", "<br>"]),
    st.sampled_from([str.lower, str.upper, lambda name: name.replace("-", "_")]),
)
def test_order_layout_and_spelling_make_no_difference(pairs, form, separator, spell):
    assert facts_of_paste(separator.join(form.format(spell(n), v) for n, v in pairs)).versions == dict(pairs)


WORDS = (
    "torch|torch_npu|CANN|verl|vllm|vllm-ascend|mindspeed|driver| |\n|:|/|.|0.|2.9.0|9.0|25.1|0.9.1|rc|+|x|\x1b[2J|٣"
)


@quick
@given(st.lists(st.sampled_from([*WORDS.split("|"), "|", "ASCEND_RT_VISIBLE_DEVICES="]), max_size=60).map("".join))
def test_any_text_is_answered_or_refused_in_plain_text(text):
    try:
        said = answer(text)
    except HilError as error:
        said = str(error)
    assert said.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("text", "key", "both"),
    [
        ("torch_npu 2.9.0\ntorch-npu==2.9.0.post2", "torch_npu_version", "2.9.0 and as 2.9.0.post2"),
        ("torch 2.9.0\ntorch 2.9.0+cpu\ntorch 2.9.0+cu128", "torch_version", "2.9.0+cpu and as 2.9.0+cu128"),
        ("| | node 1 | node 2 |\n| CANN | 8.5.0 | 9.0.0 |", "cann_version", "8.5.0 and as 9.0.0"),
        ("verl 0.8.0 or 0.9.1", "verl_version", "0.8.0 and as 0.9.1"),
        (f"{A2}\ndriver: 24.1.rc2", "driver_version", "25.5.1 and as 24.1.rc2"),
        (toolkit("8.5.0", "/a/cann-8.5.0") + "CANN: 9.0.0", "cann_version", "9.0.0 and as 8.5.0"),
        ("ASCEND_RT_VISIBLE_DEVICES=0\nASCEND_RT_VISIBLE_DEVICES=1", "mask", "0 and as 1"),
    ],
)
def test_two_answers_are_both_given_and_neither_is_taken(text, key, both):
    facts = facts_of_paste(text)
    assert as_json(facts, diagnose(facts))[key] is None
    assert both in answer(text) and "Which one" in answer(text)


@pytest.mark.parametrize(
    ("home", "path", "taken"),
    [
        ("/usr/local/Ascend/ascend-toolkit/latest", "/usr/local/Ascend/ascend-toolkit/8.5.0/aarch64-linux", "8.5.0"),
        ("/usr/local/Ascend/cann", "/usr/local/Ascend/cann-8.5.0", "8.5.0"),
        ("/usr/local/Ascend/cann-9.0.0", "/usr/local/Ascend/cann-8.5.0", "9.0.0"),
        ("/home/me/Ascend/ascend-toolkit/latest", "/usr/local/Ascend/cann-8.5.0", None),
    ],
)
def test_a_version_file_counts_only_inside_the_loaded_cann(home, path, taken):
    text = f"ASCEND_HOME_PATH={home}\n{toolkit('8.5.0', path)}"
    assert facts_of_paste(text).cann_version == taken
    assert ("CANN 8.5.0 was not taken" in answer(text)) == (taken != "8.5.0")


def test_what_is_installed_outranks_the_images_tag_and_both_are_shown():
    said = answer("r.example/vllm-ascend:v0.13.0\nvllm_ascend 0.18.0")
    assert "vllm-ascend 0.18.0" in said and "vllm-ascend 0.13.0 was not taken" in said


@pytest.mark.parametrize(
    ("words", "generation"),
    [
        ("Atlas 800T A2", "a2"),
        ("8x910B3", "a2"),
        ("硬件\uff1aA3", "a3"),
        ("950DT", "a5"),
        ("910B and 910C", "other"),
        ("硬件是A2、python=3.11、Cann 8.3.RC1", "a2"),  # https://github.com/verl-project/verl/issues/5074
        ("在A3上", "a3"),
        ("it fails on an A5", "a5"),
        ("A2服务器", "a2"),
        ("see cell A2", "other"),
    ],
)
def test_the_generation_is_the_only_one_that_the_text_names(words, generation):
    assert facts_of_paste(f"{words}\nverl 0.9.1").generation == generation


def test_only_variables_that_are_judged_and_in_force_are_read():
    text = 'HF_TOKEN=s\n# export TASK_QUEUE_ENABLE=2\nASCEND_HOME_PATH=$HOME/a\n  ASCEND_LAUNCH_BLOCKING: "1"'
    assert facts_of_paste(text).environment == {"ASCEND_LAUNCH_BLOCKING": "1"}


KNOWN = tuple(read_own_toml(DATA / "variables.toml")["harmless"])
VALUES = ["", "1", "2", "0,1", "3-1", "XFORMERS", "expandable_segments:True", "/opt/Ascend/cann-9.0.0"]
JOINTS = [";", "; ", ";export ", "&&", "|", ",", ":", " ", "\t", "/", "?", "\\;", "%3B", "\uff1b", "`", '","', ""]


@settings(quick, max_examples=400)
@given(
    st.sampled_from(KNOWN),
    st.sampled_from(VALUES),
    st.sampled_from(JOINTS),
    st.sampled_from(["HF_TOKEN=s3cr3t", "s3cr3t", "https://me:s3cr3t@host/", "KEY=98765432109"]),
    st.sampled_from(["{}={}", 'export {}="{}"', "{}: {}", '{{"{}":"{}"}}', "| {} | {} |"]),
    st.booleans(),
    st.booleans(),
)
def test_a_secret_that_is_joined_to_a_variable_is_never_shown(name, value, joint, secret, form, first, twice):
    joined = f"{secret}{joint}{value}" if first else f"{value}{joint}{secret}"
    facts = facts_of_paste(f"{A2}\n{form.format(name, joined)}\n" + (f"{name}=7" if twice else ""))
    assert "s3cr3t" not in repr(facts) and "98765432109" not in repr(facts)  # and every output is made from these


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_neither_output_shows_a_joined_secret(options, tmp_path, capsys):
    settings = 'ASCEND_RT_VISIBLE_DEVICES="1,0;KEY=s3cr3t"\nPYTORCH_NPU_ALLOC_CONF=expandable_segments:True;KEY=s3cr3t'
    (tmp_path / "paste").write_text(f"{A2}\n{settings}")
    assert main(["doctor", "--paste", str(tmp_path / "paste"), *options]) == 0
    said = capsys.readouterr().out
    assert "s3cr3t" not in said and "hides every device" in said and "sleep mode" in said


@pytest.mark.parametrize("joint", [";", "&&", ",", " "])
def test_a_variable_is_still_judged_when_another_is_joined_to_it(joint):
    text = joint.join(["ASCEND_RT_VISIBLE_DEVICES=0,1", "HF_TOKEN=$s", "VLLM_ASCEND_ENABLE_NZ=1", "KEY=k"])
    assert facts_of_paste(text).environment == {"ASCEND_RT_VISIBLE_DEVICES": "0,1", "VLLM_ASCEND_ENABLE_NZ": "1"}


def test_the_nodes_own_variables_are_cut_in_the_same_way():
    environment = {"HF_TOKEN": "s3cr3t", "ASCEND_RT_VISIBLE_DEVICES": "0,1;HF_TOKEN=s3cr3t"}
    assert harmless_environment(environment) == {"ASCEND_RT_VISIBLE_DEVICES": "0,1..."}


@pytest.mark.parametrize(
    ("text", "status"),
    [("verl 0.9.1", 0), ("torch 2.8.0, torch_npu 2.9.0", 0), ("My torch broke on 3.11.", 2), ("", 2)],
)
def test_a_paste_that_was_read_exits_with_0_and_any_other_text_gets_one_line(text, status, tmp_path, capsys):
    (tmp_path / "paste").write_text(text)
    assert main(["doctor", "--paste", str(tmp_path / "paste")]) == status
    assert len(capsys.readouterr().err.splitlines()) == bool(status)


def test_headers_that_were_shortened_still_give_the_memory():
    table = info_table(load_profile("a5"))
    short = table.replace("Memory-Usage(MB)", "Mem").replace("HBM-Usage(MB)", "HBM(MB)")
    assert short != table and facts_of_paste(short).devices == facts_of_paste(table).devices


def public_pastes():
    captures = os.environ.get("ASCEND_HIL_CAPTURES")
    index = Path(captures or "", "..", "pastes", "index.json")
    if not (captures and index.is_file()):
        return [pytest.param(None, None, marks=pytest.mark.skip(reason="no pastes/ beside ASCEND_HIL_CAPTURES"))]
    entries = json.loads(index.read_text())["files"]
    return [pytest.param(index.with_name(each["file"]), each["expected"], id=each["file"]) for each in entries]


@pytest.mark.parametrize(("path", "expected"), public_pastes())
def test_each_public_paste_is_read_as_its_index_expects(path, expected, capsys):
    assert main(["doctor", "--json", "--paste", str(path)]) == 0
    report = json.loads(capsys.readouterr().out)
    report["card_1_warning"] = any(finding["topic"] == "card-1" for finding in report["findings"])
    keys = ("card", "chip", "physical_id", "health", "memory_used_mb", "memory_total_mb")
    report["devices"] = [
        {key: each[key] for key in keys} | {"pids": [process["pid"] for process in each["processes"]]}
        for each in report["devices"]
    ]
    assert {key: report[key] for key in expected} == expected
