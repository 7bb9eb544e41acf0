"""triton's interpreter in the place of triton-ascend, a fork of triton: its driver, its launches and its dialect."""

import ast
import functools
import math
import operator
import sys
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.runtime import interpreter

from .. import npu
from . import triton_cann
from .shortcuts import shortcut_for
from .triton_builder import Builder, numpy_dtype

_AI_CORES = 24
_PROPERTIES = {"max_shared_mem": 1, "num_aicore": _AI_CORES, "num_vectorcore": 2 * _AI_CORES}
_builder = Builder()
_interpret = interpreter.InterpretedFunction.__getitem__


class _Driver:
    """Answers as NPUDriver does, in triton-ascend's third_party/ascend/backend/driver.py."""

    utils = SimpleNamespace(get_device_properties=lambda device: dict(_PROPERTIES))
    get_current_device = staticmethod(npu.current_device)
    is_active = staticmethod(npu.is_available)

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("npu", npu.get_device_name(0), 0)

    def get_benchmarker(self) -> Any:
        """All configurations tie without running, so autotuning takes the first."""
        return lambda call, quantiles: [0.0] * len(quantiles)


def _launcher(kernel: Any, grid: Any) -> Callable[..., None]:
    if shortcut := shortcut_for(kernel.fn):
        return lambda *args, **kwargs: shortcut(**dict(zip(kernel.arg_names, args, strict=False)), **kwargs)
    return _interpret(kernel, grid)  # type: ignore[no-any-return]


def _run(kernel: Any, *args: Any, grid: Any, **kwargs: Any) -> None:
    _launcher(kernel, grid)(*args, **kwargs)


def _arguments_in_place(launch: Any, args: tuple, kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """The kernel works on the device's own bytes, so nothing is copied there or back."""
    named = dict(zip(launch.arg_names, args, strict=False)) | kwargs
    tensors = {name: value for name, value in named.items() if isinstance(value, torch.Tensor)}
    for name, tensor in tensors.items():
        if not tensor.is_npu:
            raise ValueError(f"Pointer argument {name} cannot be accessed from Triton (cpu tensor?)")
        named[name] = torch.ops.sim_npu.host_view(tensor.detach())
    _builder.confine(launch.fn.__name__, [named[name].untyped_storage() for name in tensors])
    return [], named


def _count_in_tensors(transformer: Any, loop: ast.For) -> ast.AST:
    """A compiled loop's counter is a tensor, and A5's kernels call its `to`. The interpreter converts assignments."""
    if isinstance(loop.iter, ast.Call) and ast.unparse(loop.iter.func) == "range":
        counter = ast.unparse(loop.target)
        assignment = ast.Assign([ast.Name(counter, ast.Store())], ast.Name(counter, ast.Load()))
        loop.body.insert(0, ast.copy_location(assignment, loop))
    return transformer.generic_visit(loop)


def _speak_the_dialect() -> None:
    """triton-ascend has slices of a block, and takes blocks of any size, where triton wants a power of two."""
    package = sys.modules["triton.language.extra.cann"] = ModuleType("triton.language.extra.cann")
    vars(package)["extension"] = sys.modules[f"{package.__name__}.extension"] = triton_cann
    tl.extra.cann = package
    tl.core.validate_block_shape = lambda shape: math.prod(map(operator.index, shape))
    interpreter.TritonSemantic.arange = lambda self, start, end, ret_ty=None: triton_cann.block_of(
        np.arange(start, end, dtype=np.int32), tl.int32
    )


def _type_tuples_lazily() -> None:
    """Every operation makes several shapes, and to work out their types takes a third of a kernel's time."""
    with_type = tl.core.tuple.__init__

    def start(self: Any, args: Any, type: Any = None) -> None:
        if type is None:
            self.values = list(args)
        else:
            with_type(self, args, type)

    tl.core.tuple.__init__ = start
    tl.core.tuple.type = functools.cached_property(lambda self: tl.core._type_for_tuple_values(self.values))
    tl.core.tuple.type.__set_name__(tl.core.tuple, "type")


def install() -> None:
    _type_tuples_lazily()
    _speak_the_dialect()
    # vLLM uses triton only where exactly one backend's driver is active.
    triton.backends.backends["ascend"] = SimpleNamespace(driver=_Driver, compiler=None)
    triton.runtime.driver.set_active(_Driver())
    # Its cache on disk is keyed by the compiled kernel, and there is none.
    triton.runtime.Autotuner.check_disk_cache = lambda self, key, configs, benchmark: bool(benchmark())
    bind_language = interpreter._patch_lang
    vars(interpreter).update(
        interpreter_builder=_builder,
        interpreter_semantic=interpreter.TritonSemantic(_builder),
        _get_np_dtype=numpy_dtype,
        _patch_lang=lambda function: None,
    )
    # Once and early. triton does it again in every `tl.sum`, and too late for a module that says `exp = tl.exp`.
    bind_language(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    tl.tensor.__index__ = lambda self: int(self.handle.data.item())  # numpy 2.4 refuses int() of an array
    interpreter.ASTTransformer.visit_For = _count_in_tensors
    interpreter.InterpretedFunction.__getitem__ = _launcher
    # Heuristics and autotuning launch through this, which each kernel would set for itself.
    interpreter.InterpretedFunction.run = property(lambda kernel: functools.partial(_run, kernel), lambda *_: None)
    interpreter.GridExecutor._init_args_hst = _arguments_in_place
    interpreter.GridExecutor._restore_args_dev = lambda *args: None
