"""A case is a published model, chosen by its traits, and the words of an engine's case."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import pytest

from ascend_hil.models.families import EXAMPLES, EXAMPLES_OF_DEFECTS
from ascend_hil.models.info import ModelInfo
from ascend_hil.models.published import published_models
from ascend_hil.models.shrinking import Scale
from ascend_hil.models.toy import Toy
from ascend_hil.training.cases import Case
from ascend_hil.training.spec import TrainingSpec

MODELS = [published_models()[name] for name in EXAMPLES]
OF_DEFECTS = [published_models()[name] for name in EXAMPLES_OF_DEFECTS]


@dataclass(frozen=True)
class ModelCase:
    info: ModelInfo
    case: Case  # its tiny model says only how many layers a toy needs

    @property
    def overrides(self) -> list[str]:
        return self.case.overrides

    def spec(self, toy: Callable[[ModelInfo, Scale], Toy], real_heads: bool = False) -> TrainingSpec:
        spec = self.case.tiny_spec
        model = toy(self.info, Scale(real_heads=real_heads, routed=spec.precision == "fp32"))
        return replace(spec, model=model, pictures=spec.pictures and self.info.takes_pictures)


def for_each(models: list[ModelInfo], cases: list[Any], **traits: object) -> list[Any]:
    """Each of an engine's `cases` on each of the models that has these traits."""
    chosen = [info for info in models if all(bool(getattr(info, name)) is wanted for name, wanted in traits.items())]
    assert chosen, f"no model has {traits}"
    return [
        pytest.param(ModelCase(info, *each.values), id=f"{info.name}-{each.id}", marks=each.marks)
        for info in chosen
        for each in cases
    ]
