"""Megatron imports triton and Transformer Engine unconditionally. These let it, and raise when they are used."""

import contextlib
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch


class _Placeholder(types.ModuleType):
    def __getattr__(self, name: str) -> type:
        if name.startswith("_"):
            raise AttributeError(name)

        def refuse(*args: Any, **kwargs: Any) -> None:
            raise NotImplementedError(f"the MindSpeed stand-in does not model {self.__name__}.{name}")

        setattr(self, name, type(name, (torch.nn.Module,), {"__init__": refuse}))  # a class, as some are subclassed
        return getattr(self, name)


@contextlib.contextmanager
def placeholders(package: str, *submodules: str, **attributes: Any) -> Iterator[None]:
    """Only for a while: peft, transformers and verl probe for these packages, and must not find them."""
    names = [package, *(f"{package}.{submodule}" for submodule in submodules)]
    displaced = {name: sys.modules[name] for name in names if name in sys.modules}
    for name in names:
        sys.modules[name] = module = _Placeholder(name)
        module.__path__ = []
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(sys.modules[parent], child, module)
    vars(sys.modules[package]).update(attributes, __version__="0.0.0")
    try:
        yield
    finally:
        for name in names:
            del sys.modules[name]
        sys.modules.update(displaced)


def triton() -> contextlib.AbstractContextManager[None]:
    return placeholders("triton", "language", Config=lambda *a, **k: None, **dict.fromkeys(_DECORATORS, _undecorated))


def transformer_engine() -> contextlib.AbstractContextManager[None]:
    return placeholders("transformer_engine", "pytorch", "pytorch.ops")


_DECORATORS = ("jit", "autotune", "heuristics")


def _undecorated(function: Any = None, *args: Any, **kwargs: Any) -> Callable[..., Any]:
    """A kernel stays a plain function, so launching it as `kernel[grid]` raises."""
    return function if callable(function) else _undecorated
