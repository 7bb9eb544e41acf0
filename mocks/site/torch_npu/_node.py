"""The simulated node, and the devices that ASCEND_RT_VISIBLE_DEVICES leaves of it. Nothing here is cached."""

import ctypes
import json
import operator
import os
import re
from dataclasses import dataclass, fields
from itertools import takewhile
from typing import Any, cast

from . import _questions

NODE_VARIABLE = "ASCEND_HIL_SIM_NODE"
MASK_VARIABLE = "ASCEND_RT_VISIBLE_DEVICES"
BROKEN_VARIABLE = "ASCEND_HIL_SIM_BROKEN_DEVICES"
MAX_DEVICES = 64
ROOM_MB = 4096  # kRoom in csrc/memory.h
_REMEDY = "Start the program with `ascend-hil sim PROFILE -- COMMAND`."

# Ascend/pytorch, docs/zh/developer_notes/memory_management/memory_sharing_ipc.md
_DRIVER_FLOOR = (25, 3)
_CANN_FLOOR = (8, 3)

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
class ChipTraits:
    """What differs by generation. The harness has a table of its own, which the checks compare with this device."""

    soc_number: int
    float8: bool
    exact_gelu: bool  # whether `approximate="none"` is heeded
    ipc_floors: bool  # A5's drivers are numbered in a sequence of their own
    integer_average: bool  # ReduceOp.AVG of integers


_TRAITS = {
    "a2": ChipTraits(soc_number=220, float8=False, exact_gelu=False, ipc_floors=True, integer_average=False),
    "a3": ChipTraits(soc_number=250, float8=False, exact_gelu=False, ipc_floors=True, integer_average=False),
    "a5": ChipTraits(soc_number=260, float8=True, exact_gelu=True, ipc_floors=False, integer_average=True),
    "other": ChipTraits(soc_number=-1, float8=False, exact_gelu=False, ipc_floors=True, integer_average=False),
}


@dataclass(frozen=True)
class SimulatedNode:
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
    def traits(self) -> ChipTraits:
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

    @property
    def has_cann(self) -> bool:
        return self.cann_version is not None

    @property
    def driver_has_ipc(self) -> bool:
        return not self.traits.ipc_floors or _release(self.driver_version) >= _DRIVER_FLOOR

    @property
    def cann_has_ipc(self) -> bool:
        return not self.traits.ipc_floors or _release(self.cann_version) >= _CANN_FLOOR

    @property
    def memory(self) -> list[tuple[int, int]]:
        """For each chip, the total and the used MB."""
        return list(zip(self.memory_total_mb, self.memory_used_mb, strict=True))

    @property
    def has_room(self) -> bool:
        """If so, the size of its memory matters only to a process that takes more than ROOM_MB, or asks for it."""
        return all(total - used >= ROOM_MB for total, used in self.memory)


def _release(version: str | None) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version or "")[:2]))


class _Asked:
    """A node, or its traits, that notes each attribute that is read."""

    def __init__(self, described: object, prefix: str = "") -> None:
        self._described, self._prefix = described, prefix

    def __getattr__(self, name: str) -> Any:
        if name == "traits":
            return _Asked(getattr(self._described, name), "traits.")
        _questions.note(self._prefix + name)
        return getattr(self._described, name)


def read() -> SimulatedNode:
    return cast(SimulatedNode, _Asked(read_without_asking()))


def answer(node: SimulatedNode, question: str) -> object:
    """For the harness, which compares nodes by the questions that were noted."""
    if question.startswith("devices under "):
        return apply_mask(json.loads(question.removeprefix("devices under ")), len(node.memory_total_mb))
    return operator.attrgetter(question)(node)


def read_without_asking(path: str | None = None) -> SimulatedNode:
    """Whoever uses this must note the question where the answer starts to matter."""
    path = path or os.environ.get(NODE_VARIABLE)
    if not path:
        raise RuntimeError(f"The simulated npu has no node, because {NODE_VARIABLE} is not set. {_REMEDY}")
    try:
        with open(path, "rb", opener=_questions.open_unnoticed) as file:
            described = json.load(file)
        return SimulatedNode(**{field.name: described[field.name] for field in fields(SimulatedNode)})
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise RuntimeError(f"{NODE_VARIABLE}={path} describes no node ({error!r}). {_REMEDY}") from None


def visible_devices(mask: str | None) -> list[int]:
    """Logical ids. A fork server imports verl before it has a node, and must find some device then."""
    _questions.note(f"devices under {json.dumps(mask)}", is_about_the_chip=False)
    present = len(read_without_asking().memory) if os.environ.get(NODE_VARIABLE) else MAX_DEVICES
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
