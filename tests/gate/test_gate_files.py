"""Policies, waivers and the must-pass list, as files."""

import dataclasses
import re
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ascend_hil import paths
from ascend_hil.errors import HilError
from ascend_hil.gate.must_pass import OUR_LIST, RequiredCheck, format_must_pass, load_must_pass
from ascend_hil.gate.policy import Policy, Recipe, load_policy
from ascend_hil.gate.waivers import Waiver
from ascend_hil.record.model import Needs
from ascend_hil.validation import field_types
from tools import must_pass

WAIVER = """\
[[waiver]]
defect = "leak"
generations = ["a5"]
reason = "Packing is off — 已关闭"
link = "https://example.org/2"
owner = "release-team"
expires = 2027-01-31
"""
POLICY = f'extends = "ci"\ngenerations = ["a5"]\nmax_age_days = 3\n\n{WAIVER}'


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "policy.toml").write_bytes(text.encode(encoding))
    return load_policy(str(tmp_path / "policy.toml"))


def test_a_policy_file_overrides_the_one_that_it_extends(tmp_path):
    policy = load(tmp_path, POLICY)
    assert (policy.generations, policy.max_age_days, policy.hardware) == (("a5",), 3, False)
    assert (policy.waiver[0].expires, policy.waiver[0].reason) == (date(2027, 1, 31), "Packing is off — 已关闭")


def test_what_a_file_leaves_out_is_as_strict_as_release(tmp_path):
    assert dataclasses.replace(load(tmp_path, ""), name="release") == load_policy("release")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_policy_reads_the_same_when_saved_on_windows(tmp_path, encoding):
    assert load(tmp_path, POLICY.replace("\n", "\r\n"), encoding) == load(tmp_path, POLICY)


@pytest.mark.parametrize(("owner", "encoding"), [("张三", "gbk"), ("谢芳", "gbk"), ("José Müller", "cp1252")])
def test_a_name_survives_the_code_page_of_its_editor(tmp_path, owner, encoding):
    text = POLICY.replace(" — 已关闭", "").replace("release-team", owner)
    assert load(tmp_path, text, encoding).waiver[0].owner == owner


def test_utf_8_that_is_also_valid_gbk_stays_utf_8(tmp_path):
    text = POLICY.replace("Packing is off — 已关闭", "Buë Näfô-Viçvâmô").replace("release-team", "张三")
    assert load(tmp_path, text).waiver[0].owner == "张三"
    assert load(tmp_path, text).waiver[0].reason == "Buë Näfô-Viçvâmô"


def test_a_paste_loses_its_fence_and_keeps_its_strings(tmp_path):
    reason = "see\xa0this # example\n```\nrun\n```"
    text = POLICY.replace(" = ", "\xa0=\xa0").replace('"Packing is off — 已关闭"', f'"""{reason}"""')
    assert load(tmp_path, f"```toml\n# it's pasted\n{text}```\n").waiver[0].reason == reason


OVERSIZED = {
    "nested tables": ("a = " + "{a = " * 480 + "1" + "}" * 480, "more than 32 deep"),
    "nested headers": ("".join(f"[{'a.' * depth}a]\n" for depth in range(480)), "more than 32 deep"),
    "dotted key": ("a." * 200_000 + "a = 1", "more than 32 deep"),
    "integer": ("devices = " + "9" * 5000, "more than 64 bits"),
    "hexadecimal": ("devices = 0x" + "f" * 5000, "more than 64 bits"),
    "waivers": (WAIVER * 1001, "1,001 waivers"),
    "patterns": (WAIVER + f"checks = {[str(number) for number in range(4001)]}", "4,001 entries"),
}


@pytest.mark.parametrize("name", OVERSIZED)
def test_a_file_past_a_limit_is_refused_in_one_short_line(tmp_path, name):
    text, told = OVERSIZED[name]
    with pytest.raises(HilError, match=told) as refusal:
        load(tmp_path, text)
    assert len(str(refusal.value)) < 400


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ('["a5"]', '"A5"'),
        ('["a5"]', '["a5", "A5"]'),
        ("2027-01-31", '"2027-01-31"'),
        ("2027-01-31", "2027-01-31T12:00:00"),
        ("[[waiver]]", "[waiver]"),
    ],
)
def test_other_clear_spellings_read_the_same(tmp_path, clean, typed):
    assert load(tmp_path, POLICY.replace(clean, typed)) == load(tmp_path, POLICY)


@pytest.mark.parametrize(
    ("clean", "typed", "told"),
    [
        ("max_age_days", "max_age_day", "unknown key 'max_age_day' (did you mean 'max_age_days'?)"),
        ("expires", "expiry", "waiver[0]: unknown key 'expiry' (did you mean 'expires'?)"),
        ("[[waiver]]", "[[waivers]]", "did you mean 'waiver'"),
        ("2027-01-31", '"01/02/2027"', "waiver[0].expires: expected a date as YYYY-MM-DD"),
        ('owner = "release-team"', "", "the key 'owner' is missing"),
        ('"release-team"', '" "', "'owner' is empty"),
        ('defect = "leak"', 'checks = ["*"]', "exactly one of"),
        ('defect = "leak"', 'error = "x"', "'checks' must name"),
        ('["a5"]\nmax', '["a4"]\nmax', "generations: expected a2, a3, a5; found 'a4'"),
        ('["a5"]\nmax', "[]\nmax", "found nothing"),
        ("max_age_days = 3", "max_age_days = nan", "finite number"),
        ("max_age_days = 3", 'hardware = "no"', "hardware: expected true or false"),
        ("max_age_days = 3", 'stand_in = "allow"', "expected one of refuse, show"),
        ('"ci"', '"nightly"', "extends 'nightly'"),
        ("= 3", "= ", "line 3"),
    ],
)
def test_a_mistake_is_named_with_its_file(tmp_path, clean, typed, told):
    with pytest.raises(HilError) as refusal:
        load(tmp_path, POLICY.replace(clean, typed))
    assert told in str(refusal.value)
    assert "policy.toml" in str(refusal.value)


def test_waivers_can_live_in_a_file_of_their_own(tmp_path):
    (tmp_path / "waivers.toml").write_text(WAIVER, encoding="utf-8")
    assert load_policy("release", [tmp_path / "waivers.toml"]).waiver == load(tmp_path, POLICY).waiver


@st.composite
def entries(draw):
    generation = draw(st.sampled_from(["a2", "a3", "a5"]))
    words = st.sampled_from([generation, "a5", "a55", "25.1.rc1", '"', "\\n", "[x]", "", "é"])
    case = "-".join(draw(st.lists(words, max_size=3)))
    check_id = draw(st.sampled_from(["a.py::test_a", "b.py::test_b"])) + (f"[{case}]" if case else "")
    needs = draw(st.sampled_from([Needs(), Needs(4, True, True, ("slime",), True)]))
    return RequiredCheck(check_id, generation, "ipc", draw(st.sampled_from(["quick", "full"])), needs)


@given(st.lists(entries(), min_size=1, unique=True))
def test_the_must_pass_list_gives_back_what_was_written_in_any_order(tmp_path_factory, listed):
    path = tmp_path_factory.getbasetemp() / "must-pass.toml"
    path.write_text(format_must_pass(listed), encoding="utf-8")
    assert sorted(map(repr, load_must_pass(path))) == sorted(map(repr, listed))
    assert format_must_pass(listed[::-1]) == format_must_pass(listed)


@pytest.mark.slow
def test_the_must_pass_list_is_what_the_suites_collect():
    differing = set(must_pass.collected()) ^ set(load_must_pass(OUR_LIST))
    assert not sorted(entry.id for entry in differing)[:10], "Run `python -m tools.must_pass`, and review its diff."


def test_the_manual_names_every_key_and_its_examples_load(tmp_path):
    manual = (paths.root() / "docs" / "release.md").read_text(encoding="utf-8")
    keys = {*field_types(Policy), *field_types(Waiver), *field_types(Recipe)} - {"waiver"}
    assert not {key for key in keys if f"`{key}" not in manual}
    waiver, rules, recipes = re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)
    policy = load(tmp_path, rules + recipes + waiver)
    assert (policy.stack, policy.waiver[0].defect) == ("pinned", "verl-filter-measures-other-pictures")
    assert len(policy.recipes) == 3
