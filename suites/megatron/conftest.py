"""The fixtures `trial` and `trial_of`: a case on this node."""

from collections.abc import Callable

import pytest

from ascend_hil.checks import Measure, Ranks, Subjects, require_release
from ascend_hil.models.checkpoint import ModelChoice
from ascend_hil.subjects.features import SHARED_KV_HEADS
from ascend_hil.subjects.megatron import MEGATRON, require_megatron
from ascend_hil.training import limits
from ascend_hil.training.cases import Case, megatron
from ascend_hil.training.compare import Comparison, same_tensors
from ascend_hil.training.reference import reference_from
from ascend_hil.training.spec import merged
from ascend_hil.training.trial import Trial


def pytest_itemcollected(item: pytest.Item) -> None:
    item.add_marker(pytest.mark.optional(*MEGATRON))  # verl's image for A5 has no bridge


@pytest.fixture(autouse=True)
def _megatron_is_installed(subject: Subjects, verl_trains_qwen3_5: None) -> None:
    require_megatron(subject)


@pytest.fixture
def trial_of(ranks: Ranks, subject: Subjects, measure: Measure) -> Callable[[Case], Trial]:
    """The case keeps its own model, whatever --model says."""

    def on_this_node(case: Case) -> Trial:
        if case.setup.layout.tp > case.tiny_spec.model.info.kv_heads:
            require_release(SHARED_KV_HEADS, subject.get("megatron-bridge"))
        return Trial(case.tiny_spec, case.setup, ranks, subject, measure)

    return on_this_node


@pytest.fixture
def trial(case: Case, trial_of: Callable[[Case], Trial], model: ModelChoice) -> Trial:
    """With the checkpoint that --model names, if there is one."""
    return trial_of(Case(case.spec(model), case.setup))


@pytest.fixture
def train_with_adapters() -> Callable[[Trial], Comparison]:
    """Megatron draws its own adapters, so the reference starts from their export, which the rollout would get."""
    return _train_with_adapters


def _train_with_adapters(trial: Trial) -> Comparison:
    """It also checks that each rank's export for the rollout is the model with its adapters merged in."""
    programs = megatron.programs.of("suites.megatron.programs")
    traces, exports = zip(*trial.run(programs.train_and_merge), strict=True)
    adapters = {name: values for name, values in traces[0].initial.items() if ".lora_" in name}
    lora = trial.spec.lora
    assert adapters and lora, "the engine has no adapter"
    for rank, (trace, export) in enumerate(zip(traces, exports, strict=True)):
        wanted = merged(trace.steps[max(trace.steps)].weights, lora.alpha / lora.rank)
        what = f"rank {rank}: error in merged weights"
        same_tensors(trial.measure, what, export, wanted, 4 * limits.ROUNDING["fp32"])
    return Comparison(trial.measure, traces, reference_from(adapters, trial.spec, trial.ranks, trial.subject))
