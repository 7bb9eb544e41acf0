"""`python -m tools.faults regressions`, on a made-up history of a made-up verl."""

import sys
from types import SimpleNamespace

import pytest
from folders import commit, write

from ascend_hil.errors import HilError
from ascend_hil.paths import root
from ascend_hil.record.model import AREAS
from ascend_hil.subjects import packages
from tools.faults import regressions, trials
from tools.faults.__main__ import main
from tools.faults.regressions import Commit, FixList, UpstreamFix, load_listing

CHECK = "suites/fsdp/test_x.py::test_x[a5]"


@pytest.fixture
def history(tmp_path, monkeypatch):
    """Three commits, of which the installed release has the first two."""
    clone, installed = tmp_path / "clone", tmp_path / "site/verl"
    titles = {1: "start", 2: "fix: the scale", 3: "fix: it again"}
    commits = [commit(clone, {"verl/__init__.py": f"scale = {scale}\n"}, titles[scale])[:9] for scale in titles]
    write(installed, {"__init__.py": "scale = 2\n"})
    monkeypatch.setattr(packages, "interpreter_path", lambda: [str(installed.parent)])
    monkeypatch.setenv("ASCEND_HIL_CACHE", str(tmp_path / "cache"))
    return SimpleNamespace(clone=clone, installed=installed, fix=commits[1], later=commits[2])


@pytest.fixture
def run(history, monkeypatch, capsys):
    def run(*arguments, answers=(), healthy=True, clone=history.clone, **listed):
        waiting, tried = list(answers), []

        def first_failure(selection, copy):
            assert (copy / "verl/__init__.py").read_text() == "scale = 1\n"
            tried.append(selection[3:])
            if isinstance(answer := waiting.pop(0), Exception):
                raise answer
            return answer and SimpleNamespace(id=answer)

        fixes = (UpstreamFix(history.fix, "The scale is 1.", "fsdp", **listed),) if listed else ()
        monkeypatch.setattr(regressions, "load_listing", lambda: FixList("2020-01-01", history.later, fixes, {}))
        monkeypatch.setattr(trials, "_first_failure", first_failure)
        monkeypatch.setattr(trials, "_as_review_chooses", lambda copy: [])
        monkeypatch.setattr(regressions, "healthy_checks", lambda ids: [SimpleNamespace(id=CHECK)] * healthy)
        monkeypatch.setattr(sys, "argv", ["faults", "regressions", str(clone), *arguments])
        return SimpleNamespace(code=main(), tried=tried, text="".join(capsys.readouterr()))

    return run


def test_the_likeliest_checks_run_first_and_the_first_failure_ends_the_trial(run, history):
    done = run(answers=[None, CHECK], try_first=("fsdp/test_y.py",))
    assert (done.code, done.tried) == (0, [["suites/fsdp/test_y.py"], ["suites/fsdp"]])
    assert "| all | 1 | 0 | 0 | 0 | 0 | 0 |" in done.text
    assert (history.installed / "__init__.py").read_text() == "scale = 2\n"


def test_a_second_run_goes_on_where_the_first_ended(run, history):
    run(history.fix, answers=[CHECK])
    again = run(history.fix, healthy=False)
    assert (again.code, again.tried) == (0, [])


def test_a_miss_in_one_area_is_not_kept_as_a_miss_in_all(run, history):
    assert run(history.fix, "--likeliest-only", answers=[None]).tried == [["suites/fsdp"]]
    assert run(history.fix, answers=[None, CHECK]).code == 0


@pytest.mark.parametrize(("reason", "code"), [("", 1), ("No check has a scale.", 0)])
def test_a_miss_needs_its_reason(run, reason, code):
    done = run(answers=[None, None], why_missed=reason)
    assert (done.code, "| all | 0 |" in done.text) == (code, True)


@pytest.mark.parametrize(("answer", "kept"), [(None, 2), (CHECK, 0)])
def test_expected_misses_share_a_run_that_counts_only_if_it_passes(history, tmp_path, monkeypatch, answer, kept):
    commits, runs = [Commit(name, "", [], b"") for name in "ab"], []
    monkeypatch.setattr(regressions, "catching_check", lambda make_copy, _: runs.append(*make_copy.args) or answer)
    fix = UpstreamFix("", "", "fsdp", why_missed="No check has a scale.")
    regressions.Regressions("a5", "standard", False)._try_expected_misses([(fix, commit) for commit in commits])
    assert (runs, len(list(tmp_path.glob("cache/regressions/*/*")))) == ([commits], kept)


@pytest.mark.parametrize("how", [{"answers": [CHECK], "healthy": False}, {"answers": [HilError("broke", "Fix it.")]}])
def test_a_broken_run_or_a_check_that_fails_anyway_is_no_catch(run, history, how):
    done = run(history.fix, **how)
    assert (done.code, "| all | 0 |" in done.text) == (1, True)


def test_a_fix_for_another_stack_is_neither_caught_nor_missed(run):
    done = run(needs=("mindspeed",))
    assert (done.code, "| all | 0 | 0 | 0 | 0 | 0 | 1 |" in done.text) == (0, True)


def test_a_commit_that_does_not_undo_is_refused(run, history):
    done = run(history.later)
    assert (done.code, "does not undo cleanly" in done.text) == (1, True)


def test_a_wrong_commit_or_folder_gets_one_error(run, tmp_path):
    assert [run("0123456").code, run(clone=tmp_path / "absent").code] == [2, 2]


def test_unlisted_names_the_fixes_that_undo_cleanly(run, history):
    assert run("--unlisted").text == f"{history.fix} fix: the scale\n"
    assert run("--unlisted", why_missed="").code == 0


def test_the_list_names_each_commit_once_and_only_checks_that_exist():
    listing = load_listing()
    assert len(set(listing.commits)) == len(listing.commits)
    for fix in listing.fix:
        assert fix.area in AREAS
        for file, _, name in (check.partition("[")[0].partition("::") for check in fix.try_first):
            assert f"def {name}" in (root() / "suites" / file).read_text()
