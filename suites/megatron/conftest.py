from collections.abc import Callable

import pytest

from ascend_hil.checks import Measure, Ranks, Subjects, require_release
from ascend_hil.models.checkpoint import ModelChoice
from ascend_hil.subjects.features import SHARED_KV_HEADS
from ascend_hil.subjects.megatron import MEGATRON, require_megatron
from ascend_hil.training.cases import Case
from ascend_hil.training.trial import Trial
from suites.megatron.cases import with_user_model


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
        return Trial(case.tiny_spec, case.setup, ranks, subject, measure, compiles=True)

    return on_this_node


@pytest.fixture
def trial(case: Case, trial_of: Callable[[Case], Trial], model: ModelChoice) -> Trial:
    return trial_of(Case(with_user_model(model, case.tiny_spec, case.setup), case.setup))
