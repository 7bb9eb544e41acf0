"""A review judges every changed file of the package, or exits 1 and names it. Every output says the same."""

import functools
import html
import json
import re
from unittest import mock
from xml.etree import ElementTree

import pytest
import toy
from folders import commit, write
from toy import edited

from ascend_hil import cli
from ascend_hil.gate.must_pass import RequiredCheck
from ascend_hil.paths import root
from ascend_hil.record.model import Needs, name_of
from ascend_hil.record.sources import open_run
from ascend_hil.record.store import load_run
from ascend_hil.report.index import answer_for
from ascend_hil.review import bisection, reviewer

YES, PARTLY, NO = "pass", "too little evidence", "fail"
ENGINE = "verl/engine.py"


@pytest.fixture(scope="module")
def toy_map(tmp_path_factory):
    return toy.traced_map(tmp_path_factory.mktemp("traced"))


@pytest.fixture(scope="module")
def importer(tmp_path_factory):
    with toy.importer(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def review(tmp_path, monkeypatch, capsys, toy_map, importer):
    monkeypatch.setattr("ascend_hil.cli.review.interrupt_on_signals", lambda: None)
    monkeypatch.setattr("ascend_hil.review.runner.cache_dir", lambda _: tmp_path)
    monkeypatch.setattr(reviewer, "describe_simulated_subjects", lambda _: ())
    monkeypatch.setattr(reviewer, "edited_test_files", lambda _: ())
    monkeypatch.setattr(reviewer, "load_defects", lambda _: ())
    monkeypatch.setattr(reviewer, "load_map", lambda: toy_map)

    def review(files, *options, subject="verl", lacks_vllm=False, prepare=lambda checkout: None, before=toy.FILES):
        runner = functools.partial(toy.ToyRunner, lacks_vllm=lacks_vllm, importer=importer)
        monkeypatch.setattr("ascend_hil.cli.review.Runner", runner)
        checkout, old, new = tmp_path / "checkout", toy.encoded(before, subject), toy.encoded(files, subject)
        base = commit(checkout, old)
        for name in old.keys() - new.keys():
            (checkout / name).unlink()
        write(checkout, new)
        prepare(checkout)
        status = cli.main(["review", base, f"--{subject}={checkout}", f"--run-dir={tmp_path / 'out'}", *options])
        return status, capsys.readouterr().out

    return review


def without(prefix, files=toy.FILES):
    return {name: text for name, text in files.items() if not name.startswith(prefix)}


REGISTER = "def register(function):\n    return TABLE.setdefault(function.__name__, function)\n"
LORA = '    if lora:\n        engine.append("adapter")\n'
LOAD = "    engine.extend(weights)  # load\n"
CHANGES = {
    # What a check reaches.
    "a harmless line": (edited("spare = 0", "spare = 1"), YES, "Ran 1 check"),
    "a harmless line dropped": (edited("    spare = 0\n", ""), YES, ""),
    "a line of a check at level full": (edited("return 20", "return 21"), NO, "rollout"),
    "the load dropped": (edited(LOAD, ""), NO, "fsdp/step"),
    "the load replaced by pass": (edited(LOAD, "    pass\n"), NO, "fsdp/step"),
    "a constant that is read": (edited("CLIP = 11", "CLIP = 12"), YES, ""),
    "a config that is read": (edited("name: a", "name: b"), YES, "Ran 1 check"),
    "a wrong config": (edited("a\nrate: 23", "a\nrate: 32"), NO, "fsdp/config"),
    "a new empty module": (toy.FILES | {"verl/new/__init__.py": ""}, YES, ""),
    "comments and docstrings": (edited("# load", "# all", edited("Engines.", "Motors.")), YES, "nothing but comments"),
    "a config's comment": (edited("# The rate.", "# Its rate."), YES, "nothing but comments"),
    "a comment after a value": (edited("name: a", "name: a  # any"), YES, "nothing but comments"),
    "nothing": (toy.FILES, YES, "nothing but comments"),
    # What no check reaches.
    "a function that never runs": (edited("seconds + T", "seconds - T"), PARTLY, f"{ENGINE}: no check reached"),
    "a function of one line": (edited("short(): return 1", "short(): return 2"), PARTLY, "at line 33"),
    "its default": (edited("seconds=5", "seconds=0"), PARTLY, "at line 27"),
    "a branch that is never taken": (edited('"adapter"', "None"), PARTLY, "at line 24"),
    "that branch dropped": (edited(LORA, ""), PARTLY, "what is removed, at line 24"),
    "a line moved into it": (
        edited("    spare = 0\n    if lora:\n", "    if lora:\n        spare = 0\n"),
        PARTLY,
        "23",
    ),
    "a new function": (edited("def short", "def new():\n    return 1\ndef short"), PARTLY, ENGINE),
    "a constant that only it reads": (edited("TIMEOUT = 12", "TIMEOUT = 0"), PARTLY, "verl/limits.py"),
    "a field that only it reads": (edited("patience = 3", "patience = 0"), PARTLY, "at line 17"),
    "that field dropped": (edited("    patience = 3\n", ""), PARTLY, f"{ENGINE}:27, which may still use"),
    "a line before a crash that the base has": (edited("size = 1", "size = 2"), PARTLY, ENGINE),
    "a module that no check imports": (edited("return run()", "return 0"), PARTLY, "verl/main.py"),
    "a module that needs an absent package": (edited("SIZE = 1", "SIZE = 2"), PARTLY, "not_installed"),
    "a new module": (toy.FILES | {"verl/new.py": "def f():\n    return 1\n"}, PARTLY, "verl/new.py"),
    "a config that nothing reads": (toy.FILES | {"verl/unread.yaml": "rate: ["}, PARTLY, "no check read it"),
    "a tab before a comment": (toy.FILES | {"verl/unread.yaml": "rate: 23\n\t# A.\n"}, PARTLY, "unread.yaml"),
    "quotes around a number": (toy.FILES | {"verl/unread.yaml": "rate: '23'\n"}, PARTLY, "unread.yaml"),
    "a package over a module": (toy.FILES | {"verl/main/__init__.py": ""}, PARTLY, "it hides verl/main.py"),
    "Hydra's directive": (toy.FILES | {"verl/unread.yaml": "# @package _global_\nrate: 23\n"}, PARTLY, "unread.yaml"),
    "a new library": (toy.FILES | {"verl/kernel.so": "\0"}, PARTLY, "verl/kernel.so"),
    "a deleted config": (without("verl/unread"), PARTLY, "verl/unread.yaml: it is deleted"),
    "a deleted entry point": (without("verl/main"), PARTLY, "verl/main.py"),
    "a renamed entry point": (without("verl/main") | {"verl/go.py": toy.FILES["verl/main.py"]}, PARTLY, "verl/main.py"),
    # What does not import.
    "a syntax error": (edited("def main():", "def main(:"), NO, "verl.main does not import"),
    "a null byte": (edited("def main():", "\0def main():"), NO, "verl.main does not import"),
    "a new module with an error": (toy.FILES | {"verl/new.py": "return 1\n"}, NO, "verl.new does not import"),
    "a deleted package": (without("verl/v1/"), NO, "verl.tool does not import"),
    "a decorator moved to the end": (
        edited("def default", f"{REGISTER}def default", edited(REGISTER, "")),
        NO,
        "NameError",
    ),
    "a name that another module imports": (edited("from .loop import run", ""), NO, "verl.tool does not import"),
    "a wrong __all__": (edited("CLIP = 11", "__all__ = ['GONE']\nCLIP = 11"), NO, "GONE"),
    "an exit on import": (edited("def main():", "__import__('os')._exit(0)\ndef main():"), NO, "died"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_verdict_on_a_change(review, tmp_path, change):
    files, verdict, said = CHANGES[change]
    status, text = review(files)
    ruling = answer_for([load_run(tmp_path / "out")])[0].ruling
    assert (ruling.verdict, status) == (verdict, int(verdict != YES)), text
    assert said in text


HELPERS = "verl/helpers.py"
# What the base has beside the toy, the edit, and what the answer says. No check runs these files.
OF_NAMES = {
    "a second docstring": (
        {HELPERS: '"""One."""\nfrom __future__ import annotations\n'},
        ('"""One."""', '"""One."""\n"""Two."""'),
        "verl.helpers does not import",
    ),
    "a constant that is read through an alias": (
        {HELPERS: "WIDTH = 1\n", "verl/user.py": "import verl.helpers as h\ndef f():\n    return h.WIDTH\n"},
        ("WIDTH = 1", ""),
        "verl/user.py:3, which may still use",
    ),
    "an import within a function": (
        {HELPERS: "def f():\n    import glob\n    return glob\n"},
        ("    import glob\n", ""),
        "f still uses glob",
    ),
    "a name in an except": (
        {HELPERS: "import queue\ndef f():\n    try:\n        pass\n    except queue.Empty:\n        pass\n"},
        ("import queue\n", ""),
        "f still uses queue",
    ),
    "a name that __all__ no longer passes on": (
        {
            HELPERS: "__all__ = ['WIDE', 'TALL']\nWIDE = TALL = 1\n",
            "verl/all.py": "from verl.helpers import *\n",
            "verl/user.py": "from verl.all import TALL\n",
        },
        (", 'TALL'", ""),
        "verl.user does not import",
    ),
    "a class that a config names": (
        {HELPERS: "class Wide:\n    pass\n", "verl/wide.yaml": "_target_: verl.helpers.Wide\n"},
        ("class Wide:\n    pass\n", ""),
        "verl/wide.yaml still names verl.helpers.Wide",
    ),
    "a field that another class has too": (
        {"verl/limits.py": toy.FILES["verl/limits.py"] + "class Other:\n    rate = 77\n"},
        ("rate = 77", "rate = 78"),
        "no check reached the change at line 4",
    ),
    "a dropped field that its neighbour has too": (
        {HELPERS: "class A:\n    size = 4\n    def f(self):\n        return self.size\nclass B:\n    size = 5\n"},
        ("    size = 4\n", ""),
        "verl/helpers.py:3, which may still use",
    ),
}


@pytest.mark.parametrize("change", OF_NAMES)
def test_a_name_is_followed_however_it_is_reached(review, change):
    more, (old, new), said = OF_NAMES[change]
    status, text = review(edited(old, new, toy.FILES | more), before=toy.FILES | more)
    assert status == 1 and said in " ".join(text.split()), text


@pytest.mark.parametrize(
    "change", ["a harmless line", "the load dropped", "a function that never runs", "a syntax error"]
)
def test_slime_is_held_to_the_same_rule(review, change):
    files, verdict, _ = CHANGES[change]
    assert json.loads(review(files, "--json", subject="slime")[1])["verdict"] == verdict


def test_a_check_that_reaches_the_change_and_is_not_covered_is_a_gap_even_beside_one_that_passes(review):
    status, text = review(edited("def helper():\n", "def helper():\n    spare = 0\n"), lacks_vllm=True)
    assert status == 1 and "NOT FULLY CHECKED" in text and "vLLM is not installed" in text


def test_a_check_that_is_not_covered_and_does_not_reach_the_change_is_no_gap(review):
    assert review(CHANGES["a harmless line"][0], lacks_vllm=True)[0] == 0


@pytest.mark.parametrize("option", ["--areas=fsdp", "--level=standard"])
def test_leaving_out_the_only_check_of_a_change_is_a_gap(review, option):
    status, text = review(edited("return 20", "return 21"), option)
    assert status == 1 and f"{ENGINE}: no check reached" in text


@pytest.mark.parametrize(("level", "expected"), [("standard", 3), ("full", 3003)])
def test_the_estimate_counts_only_the_checks_of_the_level(review, toy_map, monkeypatch, level, expected):
    step, serve = "suites/fsdp/test_step.py::test[a5]", "suites/rollout/test_serve.py::test[a5]"
    monkeypatch.setitem(toy_map.seconds, name_of(step), 3)
    monkeypatch.setitem(toy_map.seconds, name_of(serve), 3000)
    listed = [
        RequiredCheck(step, "a5", "fsdp", "standard", Needs()),
        RequiredCheck(serve, "a5", "rollout", "full", Needs()),
    ]
    monkeypatch.setattr(reviewer, "load_must_pass", lambda _: listed)
    with mock.patch.object(toy.ToyRunner, "run", autospec=True, side_effect=toy.ToyRunner.run) as run:
        review(edited("def helper():\n", "def helper():\n    spare = 0\n"), f"--level={level}")
    assert run.call_args_list[0].args[3] == expected


def test_a_narrowed_pass_says_so_in_its_first_line(review):
    status, text = review(CHANGES["a harmless line"][0], "--areas=fsdp")
    assert status == 0 and text.splitlines()[0].endswith("(only fsdp)")


def test_a_new_link_is_named(review):
    status, text = review(toy.FILES, prepare=lambda checkout: (checkout / "verl/alias.py").symlink_to("engine.py"))
    assert status == 1 and "verl/alias.py: a review does not follow a link" in text


@pytest.mark.parametrize(
    ("files", "verdict", "word", "first_line"),
    [
        (CHANGES["a harmless line"][0], YES, "Yes", "PASS"),
        (edited("seconds=5", "seconds=0", without("verl/unread")), PARTLY, "Not fully checked", "NOT FULLY CHECKED"),
        (edited(LOAD, "", without("verl/unread")), NO, "No", "FAIL"),
    ],
)
def test_every_output_has_the_same_verdict_and_gaps(review, tmp_path, capsys, files, verdict, word, first_line):
    data = json.loads(review(files, "--json", f"--summary={tmp_path / 'summary.md'}")[1])
    (tmp_path / "out").rename(tmp_path / "first")
    (tmp_path / "checkout").rename(tmp_path / "old checkout")
    terminal, markdown = review(files)[1], (tmp_path / "summary.md").read_text().replace("\\", "")
    junit, page = (
        ElementTree.parse(tmp_path / "out/junit.xml"),
        html.unescape((tmp_path / "out/index.html").read_text()),
    )
    gaps = [gap["text"] for gap in data["gaps"]]
    assert (data["verdict"], data["passes"], bool(gaps)) == (verdict, verdict == YES, verdict != YES)
    assert terminal.startswith(first_line) and markdown.startswith(f"## {first_line}")
    assert re.search('id="verdict">(.*?)<', page)[1] == word
    assert [each.get("message").startswith(first_line) for each in junit.findall("*[1]/failure")] == [True] * bool(gaps)
    assert [error.get("message") for error in junit.findall("*/error")] == gaps
    assert list(answer_for([load_run(tmp_path / "out")])[0].ruling.gaps) == gaps
    assert all(gap in output for gap in gaps for output in (terminal, markdown, page))


@pytest.mark.parametrize("change", ["the load dropped", "a syntax error"])
def test_bisection_names_the_commit(review, change):
    def commits(checkout):
        commit(checkout, {}, "the culprit")
        commit(checkout, {"README": ""}, "a later one")

    status, text = review(CHANGES[change][0], "--bisect", prepare=commits)
    assert status == 1 and re.search(r"first bad commit: \w+ the culprit", text)


def test_an_interrupted_bisection_keeps_the_verdict(review, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(bisection, "suspects", interrupt)
    status, text = review(CHANGES["the load dropped"][0], "--bisect", prepare=lambda checkout: commit(checkout, {}))
    assert status == 1 and text.startswith("FAIL") and "--bisect did not finish: it was interrupted" in text
    assert answer_for([load_run(tmp_path / "out")])[0].ruling.verdict == NO


def test_a_review_of_format_2_is_judged_by_the_same_rule():
    run = open_run(root() / "tests/reports/data/version-2/review.zip")
    assert answer_for([run])[0].ruling.verdict == NO
    run.checks, run.review = [], type(run.review)("verl", (), {}, ("Nothing ran.",))
    assert answer_for([run])[0].ruling.verdict == PARTLY


STEP, SERVE = "suites/fsdp/test_step.py::test[a5]", "suites/rollout/test_serve.py::test[a5]"
WRONG_HELPER = edited("def helper():\n    return 1", "def helper():\n    return 2")


def broken(folder):
    return {check for entry in load_run(folder).review.entries if entry.effect.is_regression for check in entry.checks}


def test_a_breakage_is_shown_once(review, tmp_path):
    status, text = review(WRONG_HELPER)
    assert (status, broken(tmp_path / "out")) == (1, {STEP})
    assert "Left out" in text and "gap" not in text and SERVE not in load_run(tmp_path / "out").plan


def test_a_line_that_a_left_out_check_reaches_is_no_gap(review, tmp_path):
    before = edited("def helper():\n    return 1", "def helper(on=0):\n    if on:\n        return 1\n    return 1")
    before = edited("return 20", "return 19 + helper(1)", before)
    both = edited("return 1\n    return 1", "return +1\n    return 2", before)
    assert "gap" not in review(both, before=before)[1] and broken(tmp_path / "out") == {STEP}
    results = list((tmp_path / "out/allure-results").glob("*-result.json"))
    assert len(results) == len(load_run(tmp_path / "out").checks)


def test_keep_going_shows_every_broken_check(review, tmp_path):
    assert "Left out" not in review(WRONG_HELPER, "--keep-going")[1]
    assert broken(tmp_path / "out") == {STEP, SERVE}


def test_another_broken_function_is_still_found(review, tmp_path):
    review(edited("return 20", "return 21", edited(LOAD, "")))
    assert broken(tmp_path / "out") == {STEP, SERVE}


def test_a_failure_that_the_base_has_too_leaves_nothing_out(review, tmp_path):
    status, text = review(edited(LOAD, "", WRONG_HELPER), before=edited(LOAD, ""))
    assert (status, broken(tmp_path / "out")) == (1, {SERVE}) and "Left out" not in text
