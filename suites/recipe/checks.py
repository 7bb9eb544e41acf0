"""The checks of one job. Only `ascend-hil recipe` collects this file, and it gives them the job."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pytest

from ascend_hil.errors import HilError
from ascend_hil.evidence import Measure
from ascend_hil.lab.launcher import Ranks
from ascend_hil.node.model import Node
from ascend_hil.plugin.state import SESSION
from ascend_hil.ranks.failures import RankFailure
from ascend_hil.recipe.layout import Axes, axes_of
from ascend_hil.recipe.reading import describe_axes
from ascend_hil.recipe.roles import policy_of
from ascend_hil.recipe.running import INQUIRY, Inquiry
from ascend_hil.stacks.catalogue import SIMULATED_VERSION
from ascend_hil.stacks.vllm import mismatch
from ascend_hil.subjects.checkpoint import MOST_RANKS
from ascend_hil.subjects.lookup import Subjects
from ascend_hil.text import one_line
from suites.recipe import folding, rollouts, telling
from suites.recipe.explaining import advice_for, as_overrides
from suites.recipe.retrials import Retrials, is_the_subjects
from suites.recipe.shrinking import shrunk
from suites.recipe.trials import Trial
from suites.rollout.comparisons import Rollout

_FAILED_LAYOUTS = pytest.StashKey[list[Axes]]()


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """How many devices a check takes depends on the job and on the node."""
    inquiry, devices = metafunc.config.stash[INQUIRY], _devices(metafunc.config)
    if "axes" in metafunc.fixturenames:
        layouts = folding.layouts(inquiry.job, inquiry.catalogue, devices)
        _describe_plan(inquiry, layouts)
        metafunc.parametrize("axes", [_case(axes, folding.ranks_in(axes), describe_axes(axes)) for axes in layouts])
    elif metafunc.function is test_rollout_gets_the_trainers_weights and (why := rollouts.obstacle(inquiry)):
        inquiry.answer.not_checked += [why] * (inquiry.job.trainer == "ppo")
        metafunc.parametrize("devices", [pytest.param(0, id="left-out", marks=pytest.mark.level("full"))])
    elif "devices" in metafunc.fixturenames:
        metafunc.parametrize("devices", [_case(devices, devices, "as configured")])


def _devices(config: pytest.Config) -> int:
    lab = config.stash[SESSION].lab
    return min(len(lab.pool(lab.generations[-1]).devices), MOST_RANKS)


def _case(value: object, devices: int, name: str) -> object:
    return pytest.param(value, id=name.replace("=", "").replace(" ", "-"), marks=pytest.mark.devices(devices))


def _describe_plan(inquiry: Inquiry, layouts: list[Axes]) -> None:
    job, shape, answer = inquiry.job, inquiry.catalogue.shape, inquiry.answer
    smalls = [shrunk(job, shape, axes) for axes in layouts]
    answer.shrunk += telling.changes(smalls)
    if left_out := folding.left_out(axes_of(policy_of(job), shape), layouts):
        answer.not_checked.append(f"{', '.join(left_out)} above 1 (too few devices)")
    stands_in = any((it.name, it.version) == ("mindspeed", SIMULATED_VERSION) for it in inquiry.catalogue.subjects)
    if stands_in and policy_of(job).backend == "megatron":
        answer.not_checked.append("MindSpeed, and the options that only it has (a stand-in ran)")
    answer.not_checked += telling.not_checked(job, shape, smalls[0])


@pytest.fixture
def inquiry(request: pytest.FixtureRequest) -> Inquiry:
    return request.config.stash[INQUIRY]


@pytest.fixture
def failed_layouts(request: pytest.FixtureRequest) -> list[Axes]:
    return request.config.stash.setdefault(_FAILED_LAYOUTS, [])


@contextmanager
def _telling_why(inquiry: Inquiry, measure: Measure, where: str, then: Callable[[], None]) -> Iterator[None]:
    """`then` is called if the subject is wrong. The run's record tells of any other failure."""
    problem = None
    try:
        yield
    except (AssertionError, RankFailure) as error:
        problem = one_line(str(error)) if is_the_subjects(error) else None
        raise
    finally:
        if problem := telling.worst_breach(measure) or problem:
            inquiry.answer.why.append(f"{where}: {problem}")
            then()


def test_job_meets_no_known_defect(inquiry: Inquiry, measure: Measure) -> None:
    """No known defect of this stack is certain to come with the job's options."""
    measure.observe("job", inquiry.answer.job)
    for defect in inquiry.answer.defects:
        measure.observe(defect.id, f"{defect.title}. It takes {defect.only_with or 'only these options'}")
    certain = [f"{each.id}: {each.title}" for each in inquiry.answer.defects if not each.only_with]
    if certain:
        pytest.fail("\n".join(certain), pytrace=False)


@pytest.mark.usefixtures("verl_trains_qwen3_5")
def test_job_trains_as_plain_transformers(
    axes: Axes, inquiry: Inquiry, failed_layouts: list[Axes], ranks: Ranks, subject: Subjects, measure: Measure
) -> None:
    """At toy size, its steps, its reference policy, its export and its checkpoint agree with the oracle."""
    small = shrunk(inquiry.job, inquiry.catalogue.shape, axes)
    inquiry.say(f"training with {describe_axes(axes)}")
    measure.observe("changed for the run", telling.changed_options(inquiry.job, small))
    measure.observe("not checked", "; ".join(inquiry.answer.not_checked))
    with _telling_why(inquiry, measure, f"With {describe_axes(axes)}", lambda: failed_layouts.append(axes)):
        Trial(small, ranks, subject, measure).run()
    inquiry.answer.checked[:] = telling.checked(small)


@pytest.mark.optional("vllm", "vllm-ascend")
def test_rollout_gets_the_trainers_weights(
    devices: int, inquiry: Inquiry, node: Node, ranks: Ranks, subject: Subjects, measure: Measure
) -> None:
    """After each of two updates, the real vLLM gives the log-probs of plain transformers."""
    if problem := mismatch(subject):
        raise HilError(*problem)
    setup = rollouts.small_rollout(inquiry.job, inquiry.catalogue.shape, devices, on_hardware=not node.simulated)
    inquiry.say("updating vLLM")
    inquiry.answer.shrunk.append(f"a rollout with tp={setup.engine.tp}{'' if setup.engine.graphs else ', eager'}")
    inquiry.answer.not_checked.append("the rollout's engine_kwargs, sampling and limits")
    rollout = Rollout(ranks, subject, measure)
    with _telling_why(inquiry, measure, "In the rollout", lambda: None):
        rollout.answers_as_transformers(setup.engine, rollout.updates(setup))
    inquiry.answer.checked.append("two updates of vLLM")


def test_advice_is_tried(
    devices: int, inquiry: Inquiry, failed_layouts: list[Axes], ranks: Ranks, subject: Subjects, measure: Measure
) -> None:
    """Where the job is wrong, the overrides that are suggested make its training right."""
    job, catalogue, answer = inquiry.job, inquiry.catalogue, inquiry.answer
    if not failed_layouts and not catalogue.certain_in(job):
        measure.observe("advice", "none is needed")
        return

    trials = Retrials(inquiry, devices, failed_layouts, ranks, subject, measure)
    answer.change, answer.change_note = [], "No change of options that we tried makes it right."
    advice = advice_for(job, catalogue, trials.is_right, ran_right=not failed_layouts)
    if advice is None:
        pytest.fail(answer.change_note, pytrace=False)
    answer.change, answer.change_tried = as_overrides(job, advice), True
    answer.change_note = "Put that at the end of your command. We tried it, and the training was right."
    if advice.removed:
        answer.why.append(f"No known defect fits. It is right without: {', '.join(advice.removed)}")
    if left := sorted(catalogue.certain_in(advice.applied_to(job))):
        answer.change_note += f" It does not avoid {', '.join(left)}."
    measure.observe("advice", " ".join(answer.change))
