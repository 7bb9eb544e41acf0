"""The simulated node, and the devices that ASCEND_RT_VISIBLE_DEVICES leaves of it. Nothing here is cached."""

import ctypes
import json
import os
import re
from dataclasses import dataclass, fields
from itertools import takewhile
from pathlib import Path

NODE_VARIABLE = "ASCEND_HIL_SIM_NODE"
MASK_VARIABLE = "ASCEND_RT_VISIBLE_DEVICES"
BROKEN_VARIABLE = "ASCEND_HIL_SIM_BROKEN_DEVICES"
MAX_DEVICES = 64
_REMEDY = "Start the program with `ascend-hil sim PROFILE -- COMMAND`."

# SocVersion in torch_npu/csrc/core/npu/NpuVariables.h: a family's first number, then its chips in order.
_SOC_FAMILIES = {
    100: ("Ascend910PremiumA", "Ascend910ProA", "Ascend910A", "Ascend910ProB", "Ascend910B"),
    200: tuple(f"Ascend310P{model}" for model in (1, 2, 3, 4, 5, 7)),
    220: tuple(f"Ascend910B{model}" for model in ("1", "2", "2C", "3", "4", "4-1")),
    240: tuple(f"Ascend310B{model}" for model in (1, 2, 3, 4)),
    250: tuple(f"Ascend910_{model}" for model in (9391, 9392, 9381, 9382, 9372, 9362, 9363)),
}
SOC_NUMBERS = {name: first + i for first, names in _SOC_FAMILIES.items() for i, name in enumerate(names)}


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What differs by generation. The harness has a table of its own, which the checks compare with this device."""

    soc_number: int
    float8: bool
    exact_gelu: bool  # whether `approximate="none"` is heeded
    ipc_floors: bool  # A5's drivers are numbered in a sequence of their own
    integer_average: bool  # ReduceOp.AVG of integers


_TRAITS = {
    "a2": Traits(soc_number=220, float8=False, exact_gelu=False, ipc_floors=True, integer_average=False),
    "a3": Traits(soc_number=250, float8=False, exact_gelu=False, ipc_floors=True, integer_average=False),
    "a5": Traits(soc_number=260, float8=True, exact_gelu=True, ipc_floors=False, integer_average=True),
    "other": Traits(soc_number=-1, float8=False, exact_gelu=False, ipc_floors=True, integer_average=False),
}


@dataclass(frozen=True)
class Node:
    profile: str
    soc_name: str
    generation: str
    driver_version: str | None
    cann_version: str | None
    memory_total_mb: list[int]
    memory_used_mb: list[int]

    def __post_init__(self) -> None:
        if self.generation not in _TRAITS:
            raise NotImplementedError(
                f"The simulated npu does not model generation {self.generation!r}. Add it to {__file__}."
            )

    @property
    def traits(self) -> Traits:
        return _TRAITS[self.generation]

    @property
    def soc_number(self) -> int:
        return SOC_NUMBERS.get(self.soc_name, self.traits.soc_number)

    @property
    def has_bfloat16(self) -> bool:
        return not 100 <= self.soc_number < 220

    @property
    def has_float8(self) -> bool:
        return self.traits.float8


def read() -> Node:
    path = os.environ.get(NODE_VARIABLE)
    if not path:
        raise RuntimeError(f"The simulated npu has no node, because {NODE_VARIABLE} is not set. {_REMEDY}")
    try:
        described = json.loads(Path(path).read_bytes())
        return Node(**{field.name: described[field.name] for field in fields(Node)})
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise RuntimeError(f"{NODE_VARIABLE}={path} describes no node ({error!r}). {_REMEDY}") from None


def visible_devices(mask: str | None) -> list[int]:
    """Logical ids. A fork server imports verl before it has a node, and must find some device then."""
    present = len(read().memory_total_mb) if os.environ.get(NODE_VARIABLE) else MAX_DEVICES
    return apply_mask(mask, min(present, MAX_DEVICES))


def compiled_code_mask() -> str | None:
    """From the C library, where CANN reads it. os.environ is only Python's copy."""
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    mask = getenv(MASK_VARIABLE.encode())
    return None if mask is None else os.fsdecode(mask)


def broken_devices() -> list[int]:
    return [int(each) for each in re.findall(r"\d+", os.environ.get(BROKEN_VARIABLE, ""))]


def apply_mask(mask: str | None, present: int) -> list[int]:
    """As torch_npu/npu/__init__.py: stop silently at the first bad entry, but see nothing if the ids do not ascend."""
    if mask is None:
        return list(range(present))
    visible: list[int] = []
    for device in map(int, takewhile(bool, re.split(r"[^\d,]", mask)[0].split(","))):
        if visible and device <= visible[-1]:
            return []
        if device >= present:
            break
        visible.append(device)
    return visible
