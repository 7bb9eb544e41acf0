"""The npu-smi parser: it reads back what the fake prints, however the text was pasted."""

import dataclasses
import json
import pickle
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from node_samples import captures, profiles, quick

from ascend_hil.errors import HilError
from ascend_hil.files import decode
from ascend_hil.node.profile import load_profile
from ascend_hil.node.smi_text import DcmiFailure, parse_fields, parse_info
from mocks.node.smi_table import info_table


def each_line(change):
    return lambda text: "".join(f"{change(line)}\n" for line in text.splitlines())


PASTES = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: decode(text.encode("utf-8-sig")),
    "utf-16": lambda text: decode(text.encode("utf-16")),
    "utf-16 without its mark": lambda text: decode(text.encode("utf-16-le")),
    "no last line break": str.rstrip,
    "prompt": lambda text: f"[root@node ~]# npu-smi info | tee smi.txt\n{text}[root@node ~]# ",
    "fence": lambda text: f"My node:\n\n```text\n{text}```\n\n| CANN | 9.0.0 |\n|---|---|\n| 1 | 2 |\n",
    "indented": each_line(lambda line: f"\t  {line}  "),
    "quoted": each_line(lambda line: f"> {line}"),
    "double-spaced": each_line(lambda line: f"{line}\n"),
    "collapsed": lambda text: re.sub(" +", " ", text),
    "tabs": lambda text: re.sub("  +", "\t", text),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "html": lambda text: text.replace(" ", "&nbsp;").replace("\n", "<br>"),
    "escaped bars": lambda text: text.replace("|", "\\|"),
    "colour": lambda text: re.sub(r"OK|Alarm|[0-9]{4,}", "\x1b[1;32m\\g<0>\x1b[0m", text),
    "colour spelt out": each_line(lambda line: f"^[[32m{line}^[[0m"),
    "timestamps": each_line(lambda line: f"2026-03-01T10:22:33.1234567Z {line}"),
    "a logger's bars": each_line(lambda line: f"2026-03-01 10:22:33 | INFO | main:12 | {line}"),
    "a logger's first line": lambda text: f"10:22:33 | INFO | {text}",
    "ray": each_line(lambda line: f"\x1b[36m(Worker pid=77)\x1b[0m {line}\nINFO step 3"),
    "one line": lambda text: " ".join(text.split()),
}


@quick
@given(profiles())
def test_what_the_fake_prints_the_parser_reads_back(profile):
    info = parse_info(info_table(profile))
    assert (info.generation, info.driver_version) == (profile.generation, profile.driver_version)
    assert info.devices == profile.devices
    assert info.whole


@quick
@given(profiles())
def test_a_paste_gives_the_same_answer_as_the_clean_text(profile):
    text = info_table(profile)
    for name, paste in PASTES.items():
        assert parse_info(paste(text)) == parse_info(text), name


@pytest.mark.parametrize(("path", "entry"), captures("info_"))
def test_a_pasted_capture_gives_the_same_answer_as_the_clean_one(path, entry):
    text = path.read_text()
    for name, paste in PASTES.items():
        assert parse_info(paste(text)) == parse_info(text), name


def test_a_table_inside_a_json_log_line_is_read():
    profile = load_profile("a2-busy")
    assert parse_info(json.dumps({"stdout": info_table(profile)})).devices == profile.devices


@pytest.mark.parametrize("name", ["a2-busy", "a3", "a5", "310p"])
def test_a_paste_cut_anywhere_loses_devices_but_never_changes_a_value(name):
    profile = load_profile(name).with_cards([0, 1])
    text, counts = info_table(profile), set()
    for end in range(0, len(text), 3):
        try:
            info = parse_info(text[:end])
        except HilError:
            continue
        counts.add(len(info.devices))
        assert not info.whole or len(info.devices) == len(profile.devices)
        for read, true in zip(info.devices, profile.devices, strict=False):
            assert read == dataclasses.replace(true, processes=true.processes[: len(read.processes)])
    assert counts == set(range(1, len(profile.devices) + 1))


@quick
@given(profiles(), st.data())
def test_damaged_text_is_read_or_refused_but_never_crashes(profile, data):
    text = info_table(profile)
    for _ in range(6):
        start, length = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 120))
        text = text[:start] + data.draw(st.text("|/ \n09²-+=NA", max_size=6)) + text[start + length :]
    try:
        assert parse_info(text).devices
    except HilError as error:
        assert "npu-smi info" in error.remedy


HEADER = """\
| npu-smi 23.0.rc3    Version:23.0.rc2.3 |
| NPU   Name | Health | Power(W) Temp(C) |
| Chip | Bus-Id | AICore(%) Memory-Usage(MB) HBM-Usage(MB) |
"""


def test_the_driver_is_the_banners_second_version():
    text = HEADER + "| 0 910B3 | OK | 90 40 |\n| 0 | NA | 0 0 / 0 1 / 2 |"
    assert parse_info(text).driver_version == "23.0.rc2.3"


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ("2387 / 13553 18 / 32768", (18, 32768)),
        ("0 / 0 121576/ 131072", (121576, 131072)),
        ("0 / 0 NA / 65536", (None, 65536)),
        ("0 / 0 0 / 0", (None, None)),
        ("7 / 9", (None, None)),
    ],
)
def test_memory_is_hbm_and_is_never_guessed(usage, expected):
    (device,) = parse_info(HEADER + f"| 0 910A | OK | 90 40 |\n| 0 | NA | 0 {usage} |").devices
    assert (device.memory_used_mb, device.memory_total_mb) == expected


@pytest.mark.parametrize(
    ("name", "generation"),
    [("910B", "other"), ("Ascend 910B3", "a2"), ("910B4-1", "a2"), ("A2G4", "a2"), ("310", "other"), ("xxx", "other")],
)
def test_the_generation_follows_from_the_printed_name(name, generation):
    assert parse_info(HEADER + f"| 0 {name} | OK | 90 40 |\n| 0 | NA | 0 0 / 0 1 / 2 |").generation == generation


@pytest.mark.parametrize("generation", ["a3", "a5"])
def test_a_masked_name_leaves_the_layout_to_tell_the_generation(generation):
    masked = dataclasses.replace(load_profile(generation), smi_name="xxx")
    assert parse_info(info_table(masked)).generation == generation


def test_the_first_of_two_tables_is_read_and_the_second_is_counted():
    info = parse_info(info_table(load_profile("a5-950pr")) + info_table(load_profile("a2-busy")))
    assert (info.devices, info.tables) == (load_profile("a5-950pr").devices, 2)


def test_more_devices_than_any_node_has_are_refused():
    with pytest.raises(HilError, match="more than 256 devices"):
        parse_info(info_table(load_profile("a2").with_cards(range(257))))


@pytest.mark.parametrize("text", ["", "bash: npu-smi: command not found", "| GPU  Name | Bus-Id |\n| 0  H100 | 1 |"])
def test_other_text_is_refused(text):
    with pytest.raises(HilError, match="holds no `npu-smi info` table"):
        parse_info(text)


@pytest.mark.parametrize(("path", "entry"), captures("error_dcmi"))
def test_a_captured_dcmi_failure_gives_its_code(path, entry):
    with pytest.raises(DcmiFailure) as failure:
        parse_info(path.read_text())
    assert failure.value.code == entry["expected"]["ret"]


def test_a_dcmi_failure_survives_the_trip_from_a_child():
    assert str(pickle.loads(pickle.dumps(DcmiFailure(-8020)))) == str(DcmiFailure(-8020))


@pytest.mark.parametrize(("path", "entry"), captures("board_"))
def test_a_captured_board_query_gives_the_driver(path, entry):
    assert parse_fields(path.read_text()).get("Software Version") == entry["expected"]["driver_version"]
