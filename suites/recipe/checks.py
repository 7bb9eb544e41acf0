"""The checks of one job. Only `ascend-hil recipe` collects this file, and it runs those that its plan has."""

import pytest

from ascend_hil.checks import Measure, NotCovered, Ranks, Subjects
from ascend_hil.recipe.advice import try_advice
from ascend_hil.recipe.answer import certain_defects
from ascend_hil.recipe.plan_runner import PlanRunner, Progress
from ascend_hil.recipe.planning import ONE_CASE, case_of
from ascend_hil.recipe.running import READ_JOB
from ascend_hil.recipe.shrinking import SmallJob
from ascend_hil.record.question import JobReading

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
def progress(request: pytest.FixtureRequest) -> Progress:
    return request.config.stash.setdefault(_PROGRESS, Progress())


@pytest.fixture
def runner(
    request: pytest.FixtureRequest, ranks: Ranks, subject: Subjects, measure: Measure, progress: Progress
) -> PlanRunner:
    plan = request.config.stash[READ_JOB].plan
    assert plan
    return PlanRunner(plan, ranks, subject, measure, progress)


def test_job_meets_no_known_defect(reading: JobReading, measure: Measure) -> None:
    """No known defect of this stack is certain to come with the job's options, and none of its variables is harmful."""
    measure.observe("job", reading.job)
    for defect in reading.defects:
        measure.observe(defect.id, f"{defect.title}. It takes {defect.only_with or 'only these options'}")
    if message := certain_defects(reading):
        pytest.fail(message, pytrace=False)


@pytest.mark.usefixtures("verl_trains_qwen3_5")
def test_job_trains_as_plain_transformers(small: SmallJob, runner: PlanRunner) -> None:
    """At toy size, verl's own trainer runs it, and every stage follows from its inputs."""
    runner.check_training(small)


def test_megatron_gets_every_option(progress: Progress) -> None:
    """No option of the job is one that only the real MindSpeed has, where its stand-in runs."""
    if progress.left_out:
        cause = f"Neither Megatron nor MindSpeed's stand-in has {', '.join(sorted(progress.left_out))}"
        raise NotCovered(cause, "Run this where the real MindSpeed is.")


@pytest.mark.optional("vllm", "vllm-ascend")
def test_rollout_gets_the_trainers_weights(devices: int, runner: PlanRunner) -> None:
    """After each of two updates, the real vLLM gives the log-probs of plain transformers."""
    runner.check_rollout()


def test_advice_is_tried(devices: int, reading: JobReading, runner: PlanRunner) -> None:
    """Where the job is wrong, the overrides that are suggested run as given, and make it right."""
    if problem := try_advice(reading, runner):
        pytest.fail(problem, pytrace=False)
