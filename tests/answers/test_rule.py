"""The one rule, where nothing is excused, and the outputs of the gate, which must all give its verdict."""

import dataclasses
import html
import json
import re

import pytest

from ascend_hil.cli import main
from ascend_hil.gate.must_pass import format_must_pass
from ascend_hil.gate.policy import load_policy
from ascend_hil.record.model import Measurement, Outcome
from ascend_hil.record.question import About, Question, Requirement
from ascend_hil.record.rule import Objection, Rules, Verdict, gap, judge, requirements_of
from ascend_hil.record.store import format_run, parse_run
from ascend_hil.report.index import index_page
from tools.sample_runs import ENTRIES, saved, simulated_run, with_result

NO, PARTLY, YES = Verdict.FAIL, Verdict.TOO_LITTLE_EVIDENCE, Verdict.PASS
RUN = simulated_run([ENTRIES[0], ENTRIES[1], ENTRIES[3]])
NAMES, HANDLE, STEP = (check.id for check in RUN.checks)
CHIP, TRAINING = Requirement("chip", (NAMES,)), Requirement("training", (STEP,))
WHOLE = simulated_run()
WITH_GAPS = with_result(
    with_result(WHOLE, "step[a5]", None), "handle[a3]", Outcome.SKIPPED, message="no device is free"
)


@pytest.mark.parametrize("outcome", Outcome)
def test_only_a_pass_meets_a_requirement(outcome):
    failures = (Outcome.FAILED, Outcome.CRASHED, Outcome.TIMED_OUT, Outcome.KNOWN_DEFECT)
    expected = YES if outcome is Outcome.PASSED else NO if outcome in failures else PARTLY
    judgement = judge([CHIP, TRAINING], [with_result(RUN, "step", outcome, defect="leak")])
    assert (judgement.verdict, judgement.unmet) == (expected, () if expected is YES else (TRAINING,))


@pytest.mark.parametrize(
    ("requirements", "runs", "kind"),
    [
        ([], [RUN], "nothing required"),
        ([CHIP], [], "no run"),
        ([CHIP, Requirement("fp16")], [RUN], "not checked"),
        ([Requirement("fp16", (STEP,), "bf16 ran in its place")], [RUN], "not checked"),
        ([CHIP, TRAINING], [with_result(RUN, "step", None)], "absent"),
        ([CHIP], [dataclasses.replace(RUN, complete=False)], "incomplete run"),
        ([CHIP], [dataclasses.replace(RUN, errors=("cannot collect",))], "run error"),
        ([CHIP], [dataclasses.replace(RUN, checks=RUN.checks[:1])], "lost result"),
    ],
)
def test_nothing_starts_as_yes(requirements, runs, kind):
    judgement = judge(requirements, runs)
    assert (judgement.verdict, [each.kind for each in judgement.gaps]) == (PARTLY, [kind])


def test_a_failure_that_nothing_requires_is_a_no_and_keeps_the_gaps():
    run = with_result(RUN, "handle", Outcome.PASSED, measurements=(Measurement("error", 2, 1),))
    judgement = judge([CHIP, Requirement("fp16", why_not="no reference")], [run])
    assert (judgement.verdict, judgement.failures[0].checks) == (NO, (HANDLE,))
    assert [each.text for each in judgement.gaps] == ["fp16: no reference"]


def test_what_the_caller_found_can_only_make_it_worse():
    assert judge([CHIP], [RUN], found=[gap("unread", "a line")]).verdict is PARTLY
    assert judge([], [RUN], found=[Objection(YES, "fine", "")]).verdict is PARTLY


def test_rules_that_excuse_every_gap_still_need_a_judged_check_for_each_requirement():
    class Lenient(Rules):
        def on_missing_result(self, finding, check_id, attempts):
            return dataclasses.replace(finding, at_best=YES)

    skipped = with_result(RUN, "step", Outcome.SKIPPED)
    assert judge([Requirement("both", (NAMES, STEP))], [skipped], Lenient()).verdict is YES
    assert judge([CHIP, TRAINING], [skipped], Lenient()).unmet == (TRAINING,)


def test_a_record_keeps_its_question_and_one_without_must_pass_all_that_it_planned():
    asked = dataclasses.replace(RUN, question=Question(About.JOB, (TRAINING,)))
    assert requirements_of(parse_run(format_run(asked), "run.json")) == (TRAINING,)
    for run in (RUN, dataclasses.replace(RUN, plan=None)):
        assert [each.judged_by for each in requirements_of(run)] == [(NAMES,), (HANDLE,), (STEP,)]


@pytest.mark.parametrize(
    ("run", "verdict", "word", "gaps"),
    [
        (WHOLE, "pass", "Yes", 0),
        (WITH_GAPS, "too little evidence", "Not fully checked", 2),
        (with_result(WITH_GAPS, "names[a2]", Outcome.FAILED), "fail", "No", 2),
    ],
)
def test_every_output_of_the_gate_has_the_same_verdict_and_gaps(tmp_path, capsys, run, verdict, word, gaps):
    def printed(*options):
        status = main(["gate", str(saved(run, tmp_path / "run")), f"--policy={tmp_path / 'policy.toml'}", *options])
        assert status == int(verdict != "pass")
        return capsys.readouterr().out

    (tmp_path / "list.toml").write_text(format_must_pass(ENTRIES))
    (tmp_path / "policy.toml").write_text('extends = "ci"\nname = "mine"\nmust_pass = "list.toml"')
    data, terminal, markdown = json.loads(printed("--json")), printed(), printed("--markdown")
    page = html.unescape(index_page([run], load_policy(str(tmp_path / "policy.toml"))))
    findings = [finding for generation in data["generations"] for finding in generation["findings"]]
    texts = [finding["text"] for finding in findings if finding["at_best"] == "too little evidence"]
    assert (data["verdict"], re.search('id="verdict">(.*?)<', page)[1], len(texts)) == (verdict, word, gaps)
    assert all(f": {verdict} (simulated)" in output.splitlines()[0] for output in (terminal, markdown))
    header = page.partition("</header>")[0]
    assert all(text in output for text in texts for output in (terminal, markdown, header))
