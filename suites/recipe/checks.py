"""The checks of one job. Only `ascend-hil recipe` collects this file, and it runs those that its plan has."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager

import pytest

from ascend_hil.checks import Measure, NotCovered, Ranks, Subjects
from ascend_hil.recipe.advice import Advice, advice_for, as_overrides, remedy_choices
from ascend_hil.recipe.answer import CHANGE, CHANGE_NOTE, CULPRITS, PART, certain_defects
from ascend_hil.recipe.job import JobConfig, spelt
from ascend_hil.recipe.layout import describe_axes
from ascend_hil.recipe.plan_runner import PlanRunner
from ascend_hil.recipe.planning import ONE_CASE, JobPlan, case_of
from ascend_hil.recipe.retrials import Progress, Retrials
from ascend_hil.recipe.running import READ_JOB, say
from ascend_hil.recipe.shrinking import SmallJob
from ascend_hil.record.question import JobReading

_OWN_JOB = "Only your own job can show that."
_PROGRESS = pytest.StashKey[Progress]()


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    plan = metafunc.config.stash[READ_JOB].plan
    assert plan
    if "small" in metafunc.fixturenames:
        cases = [pytest.param(it, id=case_of(it), marks=pytest.mark.devices(it.ranks)) for it in plan.training]
        metafunc.parametrize("small", cases)
    elif "devices" in metafunc.fixturenames:
        marks = pytest.mark.devices(plan.devices)
        metafunc.parametrize("devices", [pytest.param(plan.devices, id=ONE_CASE, marks=marks)])


@pytest.fixture
def reading(request: pytest.FixtureRequest) -> JobReading:
    return request.config.stash[READ_JOB].reading


@pytest.fixture
def runner(request: pytest.FixtureRequest, ranks: Ranks, subject: Subjects, measure: Measure) -> PlanRunner:
    plan = request.config.stash[READ_JOB].plan
    assert plan
    return PlanRunner(plan, ranks, subject, measure)


@pytest.fixture
def progress(request: pytest.FixtureRequest) -> Progress:
    return request.config.stash.setdefault(_PROGRESS, Progress())


@contextmanager
def _part(name: str, config: JobConfig | None, measure: Measure, progress: Progress) -> Iterator[None]:
    assert config
    say(name)
    measure.observe(PART, name)
    measure.observe("settings", ", ".join(f"{key}={spelt(value)}" for key, value in config.settings.items()))
    with progress.watching(config, measure):
        yield


def test_job_meets_no_known_defect(reading: JobReading, measure: Measure) -> None:
    """No known defect of this stack is certain to come with the job's options, and none of its variables is harmful."""
    measure.observe("job", reading.job)
    for defect in reading.defects:
        measure.observe(defect.id, f"{defect.title}. It takes {defect.only_with or 'only these options'}")
    if message := certain_defects(reading):
        pytest.fail(message, pytrace=False)


@pytest.mark.usefixtures("verl_trains_qwen3_5")
def test_job_trains_as_plain_transformers(small: SmallJob, runner: PlanRunner, progress: Progress) -> None:
    """At toy size, verl's own trainer runs it, and every stage follows from its inputs."""
    name = "at its own learning rate" if small.has_own_rate else f"with {describe_axes(small.axes)}"
    with _part(f"The job {name}", small.job, runner.measure, progress):
        if runner.plan.stands_for_the_job(small):
            progress.left_out |= runner.training(small)
        elif problem := runner.problem_in(lambda aside: progress.left_out.update(aside.training(small))):
            raise NotCovered(f"What stood in for the job failed, perhaps for a reason of its own: {problem}", _OWN_JOB)


def test_megatron_gets_every_option(progress: Progress) -> None:
    """No option of the job is one that only the real MindSpeed has, where its stand-in runs."""
    if progress.left_out:
        raise NotCovered(
            f"Neither Megatron nor MindSpeed's stand-in has {', '.join(sorted(progress.left_out))}",
            "Run this where the real MindSpeed is.",
        )


@pytest.mark.optional("vllm", "vllm-ascend")
def test_rollout_gets_the_trainers_weights(devices: int, runner: PlanRunner, progress: Progress) -> None:
    """After each of two updates, the real vLLM gives the log-probs of plain transformers."""
    with _part("The rollout", runner.plan.rollout, runner.measure, progress):
        runner.rollout()


def test_advice_is_tried(devices: int, reading: JobReading, runner: PlanRunner, progress: Progress) -> None:
    """Where the job is wrong, the overrides that are suggested run as given, and make it right."""
    plan, measure = runner.plan, runner.measure
    trained_right = not any(small.job in progress.wrong for small in plan.training)
    remedies = remedy_choices(plan.job, plan.catalogue)[0]
    if trained_right and not remedies:
        measure.observe("change", "none is needed, or none is known")
        return
    retrials = Retrials(runner, progress)
    if remedies and trained_right and len(retrials.untried(Advice(remedies))) == len(remedies):
        advice: Advice | None = Advice(remedies)  # a run would show nothing
    else:
        advice = advice_for(plan, retrials.is_right, trained_right)
    if advice is None:
        note = "No change of options that we tried makes it right." if retrials.outcomes else "No option avoids it."
        measure.observe(CHANGE_NOTE, note)
        pytest.fail(note, pytrace=False)
    measure.observe(CHANGE, shlex.join(as_overrides(plan.job, advice)))
    if advice.removed:
        measure.observe(CULPRITS, ", ".join(advice.removed))
    untried = retrials.untried(advice)
    measure.observe(CHANGE_NOTE, _note(advice, untried, plan, reading))
    if untried:
        raise NotCovered(f"no run can show the effect of {', '.join(untried)}", _OWN_JOB)


def _note(advice: Advice, untried: list[str], plan: JobPlan, reading: JobReading) -> str:
    names = ", ".join(key.removeprefix("actor_rollout_ref.") for key in untried)
    outcome = (
        f"Not tried: no run can show the effect of {names}." if untried else "We tried it, and that run was right."
    )
    if untried and len(untried) < len(advice.keys):
        outcome += " With the rest, the run was right."
    avoided = plan.catalogue.certain_in(plan.job) - plan.catalogue.certain_in(advice.applied_to(plan.job))
    left = {each.id for each in reading.certain} - avoided | plan.catalogue.certain_in(advice.applied_to(plan.job))
    if left:
        outcome += f" It does not avoid {', '.join(sorted(left))}."
    return f"Put that at the end of your command. {outcome}"
