"""How a fused operator refuses. The limits are those of torch_npu's _op_plugin_docs.py, unless a comment says more."""

import functools
import inspect
import json
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar, cast

import torch

FLOATS = (torch.float16, torch.bfloat16, torch.float32)
HALVES = (torch.float16, torch.bfloat16)
INDICES = (torch.int32, torch.int64)
_AUTOCAST = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastPrivateUse1)

# The fake CANN sets it. There, the real wheel has checked the devices, and the formulas get host tensors.
takes_host_tensors = ContextVar("takes_host_tensors", default=False)

Operator = TypeVar("Operator", bound=Callable[..., Any])


class Refused(RuntimeError):
    """A call that the vendor's documentation rules out."""


def require(condition: object, rule: str) -> None:
    if not condition:
        raise Refused(rule)


def require_tensor(name: str, tensor: torch.Tensor, dtypes: tuple[torch.dtype, ...], *ranks: int) -> None:
    if tensor.dtype not in dtypes:
        raise Refused(f"{name} must be one of {dtypes}, not {tensor.dtype}")
    if tensor.dim() not in ranks:
        raise Refused(f"{name} must have {' or '.join(map(str, ranks))} dimensions, not shape {list(tensor.shape)}")


def not_modelled(what: str) -> NotImplementedError:
    return NotImplementedError(f"The simulated npu does not model {what}. Only hardware can run this call.")


def unusable(what: str) -> type:
    """A class for code that names it as it is imported."""

    def refuse(*args: Any, **kwargs: Any) -> None:
        raise not_modelled(what)

    return type(what, (), {"__init__": refuse})


def on_host(tensor: torch.Tensor) -> torch.Tensor:
    """A real kernel reads its arguments on the device, without a synchronize."""
    return torch.ops.sim_npu.host_view(tensor) if tensor.is_npu else tensor


def listed(values: Any) -> list[Any]:
    if isinstance(values, torch.Tensor):
        return list(on_host(values).tolist())
    return [] if values is None else list(values)


def generation() -> str:
    return str(json.loads(Path(os.environ["ASCEND_HIL_SIM_NODE"]).read_bytes())["generation"])


def fused(*, models: str = "") -> Callable[[Operator], Operator]:
    """Make a function an operator. An optional parameter that `models` does not name must keep its default."""

    def decorate(formula: Operator) -> Operator:
        name, parameters = formula.__name__, inspect.signature(formula).parameters
        fixed = {
            key: p.default for key, p in parameters.items() if p.default is not p.empty and key not in models.split()
        }

        @functools.wraps(formula)
        def operator(*args: Any, **kwargs: Any) -> Any:
            given = dict(zip(parameters, args, strict=False)) | kwargs
            for key in given.keys() & fixed.keys():
                if isinstance(given[key], torch.Tensor) or given[key] != fixed[key]:
                    raise not_modelled(f"the argument `{key}` of {name}")
            if not takes_host_tensors.get():
                _require_one_npu(name, {tensor.device for tensor in _tensors(list(given.values()))})
            try:
                with torch._C._ExcludeDispatchKeyGuard(_AUTOCAST):
                    return formula(*args, **kwargs)
            except Refused as refusal:
                raise RuntimeError(f"{name}: {refusal}") from None

        return cast(Operator, operator)

    return decorate


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for element in value:
            yield from _tensors(element)


def _require_one_npu(name: str, devices: set[torch.device]) -> None:
    if all(device.type != "npu" for device in devices):
        refusal = NotImplementedError(f"Could not run 'npu::{name}' with arguments from the 'CPU' backend.")
        vars(refusal)["as_on_hardware"] = True  # the harness takes the fake's others of this type for its own gaps
        raise refusal
    if len(devices) > 1:
        raise RuntimeError(
            f"{name}: Expected all tensors to be on the same device, but found {sorted(map(str, devices))}"
        )
