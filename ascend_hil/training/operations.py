"""A digest of what a training step runs. Only ranks import this."""

import hashlib
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ascend_hil.training.verl_steps import Trainer


class _Digest(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.hash = hashlib.sha256()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tensors = [each for each in tree_leaves(args) if isinstance(each, torch.Tensor) and not each.is_nested]
        self.hash.update(repr((str(operator), [(each.shape, each.dtype, each.device) for each in tensors])).encode())
        return operator(*args, **kwargs or {})


def operations_of_a_step(trainer: Trainer) -> str:
    """Every operator and collective in its order, with its tensors' shapes, types and devices."""
    trainer.read_weights = trainer.read_gradients = lambda engine: ()  # these are our operations, and not verl's
    trainer.watches_layers = False
    with _Digest() as digest:
        trainer.step(0)
    return digest.hash.hexdigest()
