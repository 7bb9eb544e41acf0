"""The top of the index: the candidate, yes or no, what blocks it and what is new."""

import dataclasses
import time

import pytest

from ascend_hil.cli import main
from ascend_hil.gate.must_pass import format_must_pass
from ascend_hil.gate.policy import load_policy
from ascend_hil.record.model import RECIPE, Outcome, Raise
from ascend_hil.record.question import About, JobReading, Question, Requirement
from ascend_hil.report import allure_tool
from ascend_hil.report.index import answer_for, index_page
from tools.sample_runs import ENTRIES, lab_run, saved, simulated_run, with_result

LABS = [lab_run(name) for name in ("a2", "a3", "a5")]
OTHER_ERROR = Raise("OSError", "a.py:read")


@pytest.fixture
def answer(tmp_path):
    (tmp_path / "list.toml").write_text(format_must_pass(ENTRIES))

    def answer(runs, name="release", waivers="", **earlier):
        (tmp_path / "waivers.toml").write_text(waivers)
        policy = load_policy(name, [tmp_path / "waivers.toml"])
        return answer_for(runs, dataclasses.replace(policy, must_pass=str(tmp_path / "list.toml")), **earlier)[0]

    return answer


def waiver(checks, days=7):
    day = time.strftime("%Y-%m-%d", time.gmtime(time.time() + days * 86400))
    scope = f'generations = ["a5"]\nchecks = ["{checks}"]\nerror = "stale bytes"'
    return f'[[waiver]]\nreason = "r"\nlink = "https://example.org/1"\nowner = "o"\nexpires = {day}\n{scope}'


def test_a_release_that_passes_is_one_yes(answer):
    found = answer(LABS)
    assert (found.candidate, found.provenance) == ("verl 0.9.1", "commit 111111111111")
    assert dataclasses.astuple(found.ruling) == (
        "May this ship?",
        "pass",
        "Policy release for A2, A3, A5: pass",
        "",
        (),
    )
    assert (found.other_rulings, found.blockers, found.notes, found.news) == ((), (), (), None)


def test_a_simulated_pass_names_its_silent_defects_and_may_not_ship(answer):
    found = answer([with_result(simulated_run(), "step", Outcome.KNOWN_DEFECT, defect="leak")], "ci")
    merge, (ship,) = found.ruling, found.other_rulings
    assert (merge.question, merge.yes, merge.but) == ("May this be merged?", True, "with 1 silent defect")
    assert (ship.question, ship.yes) == ("May this ship?", False)
    assert ship.grounds.startswith("Policy release for A2, A3, A5: too little evidence")


def test_a_new_failure_comes_before_an_old_one_and_both_before_missing_evidence(answer):
    old = with_result(LABS[2], "names", Outcome.FAILED, message="wrong name")
    new = with_result(old, "handle", Outcome.FAILED, message="no handle", raised=OTHER_ERROR)
    found = answer([with_result(new, "long", None)], previous=[old])
    assert [(b.generations, b.kind, b.new, b.anchor) for b in found.blockers] == [
        ("A5", "failed: 1 check", True, "failure-2"),
        ("A5", "failed: 1 check", False, "failure-1"),
        ("A5", "absent: 1 check", False, ""),
        ("A2, A3", "no run", False, ""),
    ]
    assert [(kind.heading, kind.number) for kind in found.news.changes] == [("New failures", 1), ("Checks removed", 1)]


def test_the_runs_of_several_labs_are_compared_as_one(answer):
    assert answer(LABS, previous=LABS[::-1]).news.changes == ()


def test_a_waived_failure_does_not_block(answer):
    runs = [*LABS[:2], with_result(LABS[2], "handle", Outcome.FAILED, message="stale bytes")]
    found = answer(runs, waivers=waiver("suites/ipc/test_ipc.py::test_handle"))
    assert (found.ruling.yes, found.blockers, found.notes) == (True, (), ())
    assert found.ruling.grounds.endswith("pass with waivers")


def test_a_waiver_for_everything_and_for_years_is_called_out(answer):
    broad, long = answer(LABS, waivers=waiver("*", days=3000)).notes
    assert "it matches 6 of the 6 required checks of A5" in broad.text
    assert "it lasts until" in long.text


def test_a_recipe_has_no_verdict_of_the_gate():
    run = simulated_run([dataclasses.replace(ENTRIES[3], area=RECIPE)])
    run.job = JobReading("a job", "verl 0.9.1", checkable=True)
    assert not answer_for([run])[0].ruling.yes  # it does not say what had to run
    run.question = Question(About.JOB, (Requirement("the training", (run.checks[0].id,)),))
    assert answer_for([run])[0].ruling.yes
    assert not answer_for([with_result(run, "step", Outcome.NOT_RUN)])[0].ruling.yes
    assert 'id="verdicts"' not in index_page([run])


@pytest.mark.parametrize("options", [[], ["--previous"], ["--base"]])
def test_report_and_gate_give_the_same_verdict_for_the_same_options(tmp_path, capsys, monkeypatch, options):
    monkeypatch.setattr(allure_tool, "_home", lambda: tmp_path / "no allure")
    (tmp_path / "list.toml").write_text(format_must_pass(ENTRIES))
    (tmp_path / "mine.toml").write_text('extends = "ci"\nname = "mine"\nmust_pass = "list.toml"')
    run = saved(with_result(simulated_run(), "step", Outcome.KNOWN_DEFECT, defect="leak"), tmp_path / "run")
    earlier = [word for option in options for word in (option, str(saved(simulated_run(), tmp_path / "earlier")))]
    arguments = [str(run), "--policy", str(tmp_path / "mine.toml"), *earlier]
    assert main(["gate", *arguments]) == bool(options)
    capsys.readouterr()
    assert main(["report", *arguments]) == 0
    ruling = capsys.readouterr().out.splitlines()[1]
    assert "Policy mine" in ruling
    assert ruling.endswith(": fail" if options else ": pass")
