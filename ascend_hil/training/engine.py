"""What differs between verl's training engines, behind one interface. Only ranks import this."""

import contextlib
import importlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from ascend_hil.training.setups import EngineSetup
from ascend_hil.training.spec import Precision, TrainingSpec

Named = Iterator[tuple[str, torch.Tensor]]  # whole tensors, under their transformers names


@dataclass
class Engine(ABC):
    """Wraps one of verl's engines, to apply its workarounds and to read its tensors."""

    default_overrides: ClassVar[tuple[str, ...]]  # a case's own overrides come later, and so they win

    verl: Any  # verl's own engine object
    spec: TrainingSpec
    setup: Any
    is_critic: bool = False

    @abstractmethod
    def before_building(self) -> None:
        """Applies the workarounds that must be in place when verl builds the model."""

    @abstractmethod
    def after_building(self) -> None:
        """Applies the workarounds that change the built model."""

    @staticmethod
    @abstractmethod
    def weights_of(engine: Any) -> Named:
        """It takes verl's own engine object, so that it can also read one in a whole job."""

    @staticmethod
    @abstractmethod
    def gradients_of(engine: Any) -> Named:
        """Summed over all ranks. It is called just before the optimizer's step."""

    def weights(self) -> Named:
        return self.weights_of(self.verl)

    def gradients(self) -> Named:
        return self.gradients_of(self.verl)

    @property
    @abstractmethod
    def weights_in(self) -> Precision:
        """The precision in which `weights` can read them."""

    @staticmethod
    def excusing_refusals() -> AbstractContextManager[None]:
        """Within it, a check is not applicable if an old release refuses a feature that came later."""
        return contextlib.nullcontext()

    def before_saving(self) -> None:  # noqa: B027  (most engines need nothing)
        """Makes the weights such that no saved model loses any of their digits."""

    def close(self) -> None:  # noqa: B027
        """Lets this process build another engine."""


def engine_class(setup: EngineSetup | type[EngineSetup]) -> type[Engine]:
    """Each engine's module is imported only on demand, because FSDP's ranks cannot import Megatron."""
    (module,) = setup.programs.train.imports.modules
    found: type[Engine] = importlib.import_module(module).ENGINE
    return found
