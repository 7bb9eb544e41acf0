"""Whatever the question, taking a result out of a record never leaves a yes, and never makes one.

To add a question, give QUESTIONS a function that builds a record whose answer is yes, and one that asks a record.
"""

import dataclasses
import functools
import runpy
import time
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ascend_hil.errors import Cause, Excuse
from ascend_hil.gate.decide import decide
from ascend_hil.gate.policy import load_policy
from ascend_hil.gate.readiness import judge_node, node_question
from ascend_hil.gate.waivers import Waiver
from ascend_hil.paths import root
from ascend_hil.recipe.answer import answer_from
from ascend_hil.record.model import Fault, Outcome
from ascend_hil.record.question import About, Effect, Entry, Question, Requirement, Review
from ascend_hil.record.store import format_run, parse_run
from ascend_hil.report.index import answer_for
from tools.sample_runs import ENTRIES, lab_run, simulated_run, with_checks, with_result

CI, RELEASE = load_policy("ci"), dataclasses.replace(load_policy("release"), generations=("a5",))
ALL_GAPS_WAIVED = dataclasses.replace(
    CI, waiver=(Waiver("reason", "link", "owner", date.max, CI.generations, ("*",), missing=True),)
)


def ships(runs, policy, **earlier):
    return decide(runs, policy, ENTRIES, time.time(), **earlier).verdict.is_yes


def first_look():
    return dataclasses.replace(lab_run("a5"), question=node_question(ENTRIES, ["a5"], hardware=True, cluster=False))


def review():
    """The file's only check passes, another fails as on the base, and no requirement names the third."""
    run = with_result(simulated_run([ENTRIES[0], ENTRIES[1], ENTRIES[3]]), "handle", Outcome.FAILED)
    run.question = Question(About.CHANGE, (Requirement("verl/engine.py", (ENTRIES[3].id,)),))
    run.review = Review("verl", (Entry(Effect.STILL_FAILING, "", (ENTRIES[1].id,), "", "", ""),), {}, ())
    return run


def on_its_page(run):
    return answer_for([run])[0].ruling.yes


def test_a_reviews_page_says_what_could_not_be_compared():
    run = review()
    run.review = Review("verl", (Entry(Effect.NOT_JUDGED, "It moved", (ENTRIES[1].id,), "0.5", "0.6", ""),), {}, ())
    first = answer_for([run])[0].blockers[0]
    assert (first.kind, first.failure) == ("Not comparable with the base", False)
    assert first.text == "It moved. On the base, 0.5. Now, 0.6." and not on_its_page(run)


@functools.cache
def sound_job():
    samples = runpy.run_path(str(root() / "tests/recipe/recipe_samples.py"))
    return samples["passed_run"](samples["sound_job"]())


QUESTIONS = {
    "recipe": (sound_job, lambda run: answer_from(run, root()).exit_status == 0),
    "recipe, on its page": (sound_job, on_its_page),
    "review": (review, on_its_page),
    "node": (first_look, lambda run: judge_node(run).verdict.is_yes),
    "gate": (simulated_run, lambda run: ships([run], CI)),
    "gate, for one generation": (simulated_run, lambda run: ships([run], dataclasses.replace(CI, generations=("a5",)))),
    "gate, with every gap waived": (simulated_run, lambda run: ships([run], ALL_GAPS_WAIVED)),
    "gate, beside a whole run": (lambda: lab_run("a5"), lambda run: ships([run, lab_run("a5")], RELEASE)),
    "gate, as the base": (simulated_run, lambda run: ships([simulated_run()], CI, base=run)),
    "gate, as the last release": (simulated_run, lambda run: ships([simulated_run()], CI, previous=[run])),
}


@st.composite
def variants(draw, run):
    """The record with up to two results changed, or repeated with another outcome."""
    checks = list(run.checks)
    for place in draw(st.sets(st.integers(0, len(checks) - 1), max_size=2)):
        changed = dataclasses.replace(
            checks[place],
            outcome=draw(st.sampled_from(Outcome)),
            fault=draw(st.sampled_from(Fault)),
            defect=draw(st.sampled_from([None, *(defect.id for defect in run.defects)])),
            excuse=Excuse(draw(st.sampled_from(Cause))),
        )
        if draw(st.booleans()):
            checks.append(dataclasses.replace(changed, attempt=2))
        else:
            checks[place] = changed
    return with_checks(run, checks)


@pytest.mark.parametrize("question", QUESTIONS)
def test_the_whole_record_is_a_yes_also_after_it_was_stored(question):
    build, is_yes = QUESTIONS[question]
    assert is_yes(parse_run(format_run(build()), "run.json"))


@pytest.mark.parametrize("question", QUESTIONS)
@settings(max_examples=10)
@given(st.data())
def test_a_record_that_lacks_any_one_result_is_no_yes(question, data):
    build, is_yes = QUESTIONS[question]
    run = data.draw(variants(build()))
    for place, check in enumerate(run.checks):
        assert not is_yes(dataclasses.replace(run, checks=run.checks[:place] + run.checks[place + 1 :])), check.id
    assert not is_yes(dataclasses.replace(run, checks=[]))
