"""`ascend-hil defects`: the real list, and then the reproducer, patch and report of made-up entries."""

import dataclasses
import json
import subprocess
from dataclasses import replace

import pytest
from folders import write
from markdown_it import MarkdownIt

from ascend_hil.cli import defects as command
from ascend_hil.cli import main
from ascend_hil.defects import KnownDefect, load_defects
from ascend_hil.defects.fixes import Fix, Replacement, fixed_texts
from ascend_hil.defects.triggers import Trigger
from ascend_hil.paths import root
from ascend_hil.record.model import Outcome
from ascend_hil.report.defects_output import upstream_report
from ascend_hil.subjects.provenance import describe
from tools.sample_runs import VERL, lab_run, saved, simulated_run, with_result

FIXED, OPEN, OF_SLIME = "verl-card-1-only", "verl-first-generation-910b", "slime-missing-shard"
FILE = "verl/mean.py"
SOURCE = "import os\n\x0c\n# 平均\ndef mean(values):\n    return sum(values)"
FIX = Fix(
    "verl 0.9.1", (Replacement(FILE, "import os\n", "import os\nimport sys\n"), Replacement(FILE, "sum(values)", "0.5"))
)
SCRIPT = '"""```\n平均\n```"""\n'
LEAK = KnownDefect(
    "leak",
    "A mean of <b> and *args is a sum",
    "silent",
    True,
    ("fsdp/*",),
    affects=({"verl": ">=0.9"},),
    workaround="Divide it.",
    triggers=(Trigger(("backend == fsdp2",), only_with="two values", generations=("a5",)),),
    exposure="default",
    harm="The loss is 2 times too large.",
    fix=FIX,
)
BARE = replace(LEAK, id="bare", exposure="latent", fix=None)
OLD = replace(BARE, id="old", exposure="option", open=False, fixed_in="verl 0.8.0")
STOP = replace(LEAK, id="a-stop", severity="crash")


@pytest.fixture
def real_defects(tmp_path, capsys):
    def real_defects(*arguments, verl="0.9.1", run=None):
        run = dataclasses.replace(run or lab_run("a5"), subjects=(dataclasses.replace(VERL, version=verl),))
        assert main(["defects", *arguments, "--run", str(saved(run, tmp_path))]) == 0
        return capsys.readouterr().out

    return real_defects


def presence(output):
    return {defect["id"]: defect["present"] for defect in json.loads(output)}


@pytest.mark.parametrize(("verl", "expected"), [("0.9.1", {OPEN}), ("0.7.1", {FIXED})])
def test_it_lists_the_defects_of_the_installed_versions(real_defects, verl, expected):
    assert presence(real_defects("--json", verl=verl)).keys() & {FIXED, OPEN, OF_SLIME} == expected


def test_an_unknown_version_may_have_a_defect_and_all_lists_the_rest(real_defects):
    found = presence(real_defects("--json", "--all", verl=None))
    assert (found[OPEN], found[OF_SLIME]) == (None, False)


def test_a_defect_that_the_run_showed_is_listed_whatever_the_versions(real_defects):
    run = with_result(lab_run("a5"), "slime", Outcome.KNOWN_DEFECT, defect=OF_SLIME)
    assert presence(real_defects("--json", run=run))[OF_SLIME] is True


def test_each_has_its_workaround_and_the_last_lines_count_them(real_defects):
    *entries, closing = (each for each in real_defects().split("\n\n") if not each.startswith("== "))
    silent = ["(silently changes results" in entry for entry in entries]
    assert all("\n  Workaround: " in entry for entry in entries)
    assert closing.startswith(f"This stack (verl 0.9.1) has {len(entries)} known defects; {sum(silent)} of them")


def test_one_defect_in_full_also_where_the_stack_lacks_it(real_defects):
    lines = real_defects(f" `{FIXED}` ").splitlines()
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


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "site", {"verl/__init__.py": '__version__ = "0.9.1"', FILE: SOURCE}) / FILE


@pytest.fixture
def defects(tmp_path, source, monkeypatch, capsys):
    write(tmp_path, {"suites/defects/leak.py": SCRIPT})
    monkeypatch.setattr(command, "root", lambda: tmp_path)
    monkeypatch.setattr(command, "load_defects", lambda _: (BARE, OLD, STOP, LEAK))
    monkeypatch.setattr(command, "describe_subjects", lambda path: (describe("verl", path),))

    def defects(*arguments, status=0):
        stack = [] if "--run" in arguments else ["--verl", tmp_path / "site"]
        assert main(["defects", *map(str, (*arguments, *stack))]) == status
        printed = capsys.readouterr()
        assert status == 0 or (not printed.out and len(printed.err.splitlines()) == 1)
        return printed.err if status else printed.out

    return defects


def test_the_list_is_ranked_by_who_meets_a_defect_and_then_by_silence(defects):
    assert [each["id"] for each in json.loads(defects("--json"))] == ["leak", "a-stop", "old", "bare"]
    assert "bare (changes no result today)" in defects()
    assert "4 known defects; 2 of them can silently" in defects()


def test_one_defect_says_who_meets_it_the_harm_and_what_we_have(defects):
    assert {
        "  Met with default settings, or by upstream's own scripts",
        "  A job meets it with: backend == fsdp2; A5; two values",
        "  Harm: The loss is 2 times too large.",
        "  Workaround: Divide it.",
        "  Reproducer: ascend-hil defects leak --reproducer",
        "  Fix: ascend-hil defects leak --patch (made for verl 0.9.1)",
    } <= set(defects("leak").splitlines())
    assert {"  Reproducer: none yet", "  Fix: none yet"} <= set(defects("bare").splitlines())


def test_the_reproducer_is_printed_as_it_is(defects):
    assert defects("leak", "--reproducer") == SCRIPT


@pytest.mark.slow
@pytest.mark.parametrize("tool", [["patch", "-p1"], ["git", "apply"]])
def test_the_patch_applies_also_below_a_repository(defects, source, tmp_path, tool):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    subprocess.run(tool, input=defects("leak", "--patch").encode(), cwd=tmp_path / "site", check=True)
    assert source.read_bytes().decode() == fixed_texts([FIX], lambda _: SOURCE)[FILE]


def test_the_patch_changes_no_file_and_adds_no_line_twice(defects, source):
    assert "+import sys\n" in defects("leak", "--patch")
    assert source.read_bytes() == SOURCE.encode()
    source.write_bytes(SOURCE.replace("os\n", "os\nimport sys\n").encode())
    assert "+import sys" not in defects("leak", "--patch")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (fixed_texts([FIX], lambda _: SOURCE)[FILE], "already has the fix"),
        (SOURCE.replace("sum", "max"), "made for verl 0.9.1"),
        (SOURCE + SOURCE, "made for verl 0.9.1"),
        (None, "made for verl 0.9.1"),
    ],
    ids=["applied", "changed", "twice", "absent"],
)
def test_a_fix_that_does_not_fit_is_refused_and_left_out_of_the_report(defects, source, text, cause):
    source.unlink() if text is None else source.write_bytes(text.encode())
    assert cause in defects("leak", "--patch", status=2)
    assert "```diff" not in defects("leak", "--issue")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["bare", "--patch"], "no fix for bare. Use its workaround: Divide it."),
        (["old", "--patch"], "Move to verl 0.8.0"),
        (["old", "--issue"], "nothing to file"),
        (["bare", "--reproducer"], "bare has no reproducer"),
        (["--patch"], "no defect was named"),
        (["leek", "--issue"], "Did you mean leak"),
    ],
)
def test_what_we_lack_is_said_in_one_line(defects, arguments, cause):
    assert cause in defects(*arguments, status=2)


def test_a_run_has_no_source_to_patch(defects, tmp_path):
    assert "--verl" in defects("leak", "--patch", "--run", saved(lab_run("a5"), tmp_path / "run"), status=2)


def test_the_report_is_whole_and_names_no_path(defects, tmp_path):
    report = defects("leak", "--issue")
    blocks = {token.info: token.content for token in MarkdownIt().parse(report) if token.type == "fence"}
    assert blocks == {"python": SCRIPT, "diff": defects("leak", "--patch")}
    assert "<h1>A mean of &lt;b&gt; and *args is a sum</h1>" in MarkdownIt().render(report)
    assert all(part in report for part in ("- verl 0.9.1", "`backend == fsdp2`, A5", LEAK.harm, "not on an NPU"))
    assert str(tmp_path) not in report


@pytest.mark.parametrize(
    ("run", "on_hardware"),
    [
        (with_result(lab_run("a5"), "step", Outcome.KNOWN_DEFECT, defect="leak"), True),
        (with_result(lab_run("a5"), "names", Outcome.KNOWN_DEFECT, defect="leak"), False),
        (with_result(simulated_run(), "step", Outcome.KNOWN_DEFECT, defect="leak"), False),
        (lab_run("a5"), False),
    ],
    ids=["shown", "mocked", "simulated", "not shown"],
)
def test_the_report_claims_hardware_only_where_a_run_showed_it_there(run, on_hardware):
    report = upstream_report(LEAK, run.subjects, None, None, run)
    assert ("Ascend950DT" in report, "not on an NPU" in report) == (on_hardware, not on_hardware)


def test_each_of_our_entries_gives_a_report_without_stray_markup():
    for defect in load_defects(root() / "suites"):
        lines = MarkdownIt().parse(upstream_report(defect, (), None, None))
        assert {part.type for line in lines for part in line.children or ()} <= {"text", "code_inline"}, defect.id
