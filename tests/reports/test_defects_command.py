"""`ascend-hil defects`."""

import dataclasses
import json

import pytest

from ascend_hil.cli import main
from ascend_hil.record.model import Outcome
from tools.sample_runs import VERL, lab_run, saved, with_result

FIXED, OPEN, OF_SLIME = "verl-card-1-only", "verl-first-generation-910b", "slime-missing-shard"


@pytest.fixture
def defects(tmp_path, capsys):
    def defects(*arguments, verl="0.9.1", run=None):
        run = dataclasses.replace(run or lab_run("a5"), subjects=(dataclasses.replace(VERL, version=verl),))
        assert main(["defects", *arguments, "--run", str(saved(run, tmp_path))]) == 0
        return capsys.readouterr().out

    return defects


def presence(output):
    return {defect["id"]: defect["present"] for defect in json.loads(output)}


@pytest.mark.parametrize(("verl", "expected"), [("0.9.1", {OPEN}), ("0.7.1", {FIXED})])
def test_it_lists_the_defects_of_the_installed_versions(defects, verl, expected):
    assert presence(defects("--json", verl=verl)).keys() & {FIXED, OPEN, OF_SLIME} == expected


def test_an_unknown_version_may_have_a_defect_and_all_lists_the_rest(defects):
    found = presence(defects("--json", "--all", verl=None))
    assert (found[OPEN], found[OF_SLIME]) == (None, False)


def test_a_defect_that_the_run_showed_is_listed_whatever_the_versions(defects):
    run = with_result(lab_run("a5"), "slime", Outcome.KNOWN_DEFECT, defect=OF_SLIME)
    assert presence(defects("--json", run=run))[OF_SLIME] is True


def test_each_has_its_workaround_and_the_last_lines_count_them(defects):
    *entries, closing = (each for each in defects().split("\n\n") if not each.startswith("== "))
    silent = ["(silently changes results" in entry for entry in entries]
    assert all("\n  Workaround: " in entry for entry in entries)
    assert closing.startswith(f"This stack (verl 0.9.1) has {len(entries)} known defects; {sum(silent)} of them")


def test_one_defect_in_full_also_where_the_stack_lacks_it(defects):
    lines = defects(f" `{FIXED}` ").splitlines()
    assert lines[0] == f"{FIXED} (crash; not in this stack)"
    assert {"  Fixed in: verl 0.8.0", "  Affects: verl<0.8.0"} <= set(lines)


def test_it_reads_the_version_of_a_checkout(tmp_path, capsys):
    (tmp_path / "verl").mkdir()
    (tmp_path / "verl/__init__.py").write_text('__version__ = "0.7.1"')
    assert main(["defects", FIXED, "--verl", str(tmp_path)]) == 0
    assert "(crash; in this stack)" in capsys.readouterr().out


@pytest.mark.parametrize(("name", "remedy"), [("verl-card1-only", f"Did you mean {FIXED}"), ("", "--all")])
def test_an_unknown_id_is_refused_in_one_line(capsys, name, remedy):
    assert main(["defects", name]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert remedy in line
