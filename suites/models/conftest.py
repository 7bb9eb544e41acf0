from collections.abc import Callable

import pytest

from ascend_hil.checks import Measure, Ranks, Subjects
from ascend_hil.models.info import ModelInfo, require_trainable
from ascend_hil.models.shrinking import Scale
from ascend_hil.models.toy import Toy
from ascend_hil.training.reference import toy_of
from ascend_hil.training.trial import Trial
from suites.models.cases import ModelCase

MakeToy = Callable[[ModelInfo, Scale], Toy]


@pytest.fixture
def toy(verl_trains_qwen3_5: None, ranks: Ranks, subject: Subjects) -> MakeToy:
    """The checks are written for the releases that have Qwen3.5."""

    def make(info: ModelInfo, scale: Scale) -> Toy:
        require_trainable(info.config, info.name, subject.require("transformers", install="pip install transformers"))
        return toy_of(info, scale, ranks, subject)

    return make


@pytest.fixture
def trial(case: ModelCase, toy: MakeToy, ranks: Ranks, subject: Subjects, measure: Measure) -> Trial:
    return Trial(case.spec(toy), case.case.setup, ranks, subject, measure)
