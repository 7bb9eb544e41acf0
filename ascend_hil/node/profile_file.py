"""Reading a profile's TOML strictly: each refusal names the file, the key and what is allowed."""

import dataclasses
import difflib
import platform
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from ascend_hil.errors import HilError
from ascend_hil.files import read_toml
from ascend_hil.node.generations import chips_per_card_of, generation_of
from ascend_hil.node.model import Process
from ascend_hil.node.profile import Chip, Profile
from ascend_hil.node.smi_text import DCMI_FAILURES, HEALTH_STATES

MAX_CHIPS = 64


@dataclass(frozen=True)
class _Key:
    allowed: str
    accepts: Callable[[Any], object]
    required: bool = False


def _integer(low: int, high: int, *, required: bool = False) -> _Key:
    return _Key(f"a whole number from {low} to {high}", lambda v: type(v) is int and low <= v <= high, required)


def _text(pattern: str, allowed: str, *, required: bool = False) -> _Key:
    return _Key(allowed, lambda v: isinstance(v, str) and re.fullmatch(pattern, v, re.ASCII), required)


def _one_of(*values: object) -> _Key:
    return _Key(f"one of {', '.join(map(repr, values))}", lambda v: type(v) is type(values[0]) and v in values)


def _tables(allowed: str) -> _Key:
    return _Key(allowed, lambda v: isinstance(v, list) and all(isinstance(item, dict) for item in v))


def _is_card_list(value: Any) -> bool:
    numbers = isinstance(value, list) and all(_ID.accepts(card) for card in value)
    return numbers and 0 < len(value) == len(set(value)) <= MAX_CHIPS


_ID = _integer(0, 999_999, required=True)
_USED = _integer(0, 9_999_999)
_TOTAL = _integer(1, 9_999_999)
_VERSION = r"\d+\.\d+[\w.+-]{0,30}"
_NODE_KEYS = {
    "description": _text(r"[^\n]{0,200}", "one line of text, in quotes"),
    "soc_name": _text(r"[\w-]{1,40}", 'a name from torch.npu.get_device_name, such as "Ascend910B3"', required=True),
    "smi_name": _text(r"[\w-]{1,40}( [\w-]{1,20})?", 'a name as npu-smi prints it, such as "910B3"'),
    "driver_version": _text(_VERSION, 'a version in quotes, such as "25.3.rc1"', required=True),
    "cann_version": _text(_VERSION, 'a version in quotes, such as "9.0.0"', required=True),
    "architecture": _one_of("aarch64", "x86_64"),
    "cards": _Key(f"a list of 1 to {MAX_CHIPS} different card ids, such as [0, 1]", _is_card_list, required=True),
    "chips_per_card": _integer(1, 4),
    "memory_total_mb": dataclasses.replace(_TOTAL, required=True),
    "memory_used_mb": _USED,
    "smi_failure": _one_of(*DCMI_FAILURES),
    "device": _tables("[[device]] tables"),
}
_DEVICE_KEYS = {
    "card": _ID,
    "chip": _integer(0, 3),
    "physical_id": dataclasses.replace(_ID, required=False),
    "mounted": _one_of(True, False),
    "health": _one_of(*HEALTH_STATES),
    "memory_total_mb": _TOTAL,
    "memory_used_mb": _USED,
    "processes": _tables('a list such as [{ pid = 7, name = "python", memory_mb = 900 }]'),
}
_PROCESS_KEYS = {
    "pid": _integer(0, 2**32, required=True),
    "name": _text(r"[^|\x00-\x1f]{0,64}", "up to 64 characters in quotes, without |"),
    "memory_mb": _USED,
}


def read_profile(path: Path) -> Profile:
    return profile_from(read_toml(path, "node profile"), name=path.stem, where=f"the node profile {path}")


def profile_from(table: Mapping[str, Any], *, name: str, where: str) -> Profile:
    _check(table, _NODE_KEYS, where)
    return Profile(
        name=name,
        soc_name=table["soc_name"],
        driver_version=table["driver_version"],
        cann_version=table["cann_version"],
        chips=_chips(table, where),
        architecture=table.get("architecture", platform.machine()),
        description=table.get("description", ""),
        smi_name=table.get("smi_name"),
        smi_failure=table.get("smi_failure"),
    )


def _chips(table: Mapping[str, Any], where: str) -> tuple[Chip, ...]:
    count = table.get("chips_per_card", chips_per_card_of(generation_of(table["soc_name"])))
    places = [(card, chip) for card in sorted(table["cards"]) for chip in range(count)]
    own_values = _device_tables(table.get("device", []), places, where)
    chips = []
    for card, chip in places:
        values = {"card": card, "chip": chip, "physical_id": card * count + chip}
        values |= {key: table[key] for key in ("memory_total_mb", "memory_used_mb") if key in table}
        values |= own_values.get((card, chip), {})
        if values.pop("mounted", True):
            chips.append(_chip(values, f"{where}, card {card} chip {chip}"))
    if not 0 < len(chips) <= MAX_CHIPS:
        _refuse(where, f"cards makes {len(chips)} devices", f"Give from 1 to {MAX_CHIPS}.")
    if len({chip.physical_id for chip in chips}) < len(chips):
        _refuse(where, "two devices have the same physical_id", "Give each its own.")
    return tuple(chips)


def _device_tables(
    tables: list[dict[str, Any]], places: list[tuple[int, int]], where: str
) -> dict[tuple[int, int], dict[str, Any]]:
    by_place = {}
    for number, table in enumerate(tables, start=1):
        here = f"{where}, [[device]] number {number}"
        _check(table, _DEVICE_KEYS, here)
        card, chip = place = table["card"], table.get("chip", 0)
        if place not in places:
            allowed = f"Use a card from {sorted({card for card, _ in places})} and a chip below {places[-1][1] + 1}."
            _refuse(here, f"the node has no card {card} chip {chip}", allowed)
        if place in by_place:
            _refuse(here, f"card {card} chip {chip} is described twice", "Merge the two tables.")
        by_place[place] = table
    return by_place


def _chip(values: dict[str, Any], where: str) -> Chip:
    processes = []
    for table in values.pop("processes", []):
        _check(table, _PROCESS_KEYS, f"{where}, processes")
        processes.append(Process(table["pid"], table.get("name", ""), table.get("memory_mb")))
    chip = Chip(**values, processes=tuple(processes))
    if chip.memory_used_mb > chip.memory_total_mb:
        allowed = f"Give at most memory_total_mb, which is {chip.memory_total_mb}."
        _refuse(where, f"memory_used_mb is {chip.memory_used_mb}", allowed)
    return chip


def _check(table: Mapping[str, Any], keys: Mapping[str, _Key], where: str) -> None:
    for name, value in table.items():
        if name not in keys:
            guess = "".join(f"Did you mean {close}? " for close in difflib.get_close_matches(name[:60], keys, n=1))
            _refuse(where, f"unknown key {name[:60]!r}", f"{guess}The keys allowed there are: {', '.join(keys)}.")
        if not keys[name].accepts(value):
            _refuse(where, f"{name} is {repr(value)[:60]}", f"Give {keys[name].allowed}.")
    for name, key in keys.items():
        if key.required and name not in table:
            _refuse(where, f"{name} is missing", f"Give {key.allowed}.")


def _refuse(where: str, fault: str, remedy: str) -> NoReturn:
    raise HilError(f"in {where}: {fault}", remedy)
