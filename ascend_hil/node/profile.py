"""Reads node profiles, by name or path. docs/simulation.md describes the file.

Each refusal names the file, the key and what is allowed.
"""

import platform
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, NoReturn

from pydantic import AfterValidator, Field

from ascend_hil.errors import HilError
from ascend_hil.files import read_own_toml, read_toml
from ascend_hil.node.generations import generation_of, traits_of
from ascend_hil.node.model import Process
from ascend_hil.node.profile_model import Chip, Profile
from ascend_hil.node.smi_text import DCMI_FAILURES, HEALTH_STATES
from ascend_hil.paths import root
from ascend_hil.validation import ShapeError, from_json

_MAX_CHIPS = 64

_Id = Annotated[int, Field(ge=0, le=999_999)]
_Used = Annotated[int, Field(ge=0, le=9_999_999)]
_Total = Annotated[int, Field(ge=1, le=9_999_999)]


def built_in_profiles() -> dict[str, Path]:
    return {path.stem: path for path in sorted((root() / "mocks" / "profiles").glob("*.toml"), key=lambda p: p.stem)}


def load_profile(name_or_path: str) -> Profile:
    """A built-in profile by its name, or a user's by its path."""
    built_in = built_in_profiles()
    if path := built_in.get(name_or_path.lower()):
        table = read_own_toml(path)
    elif _names_a_file(name_or_path):
        path = Path(name_or_path).expanduser()
        table = read_toml(path, "node profile")
    else:
        raise HilError(
            f"there is no node profile called {name_or_path!r}",
            f"Give the path of a profile file, or one of: {', '.join(built_in)}.",
        )
    return profile_from(table, name=path.stem, where=f"the node profile {path}")


def _text(pattern: str, allowed: str) -> AfterValidator:
    """pydantic's own `pattern` would show the user the regular expression."""

    def checked(value: str) -> str:
        if not re.fullmatch(pattern, value, re.ASCII):
            raise ValueError(f"expected {allowed}, found {value[:60]!r}")
        return value

    return AfterValidator(checked)


_Version = Annotated[str, _text(r"\d+\.\d+[\w.+-]{0,30}", 'a version such as "25.3.rc1"')]


@dataclass(frozen=True)
class _ProcessTable:
    pid: Annotated[int, Field(ge=0, le=2**32)]
    name: Annotated[str, _text(r"[^|\x00-\x1f]{0,64}", "up to 64 characters without |")] = ""
    memory_mb: _Used | None = None


def _one_of(*allowed: object) -> AfterValidator:
    def checked(value: object) -> object:
        if value not in allowed:
            raise ValueError(f"expected one of {', '.join(map(str, allowed))}")
        return value

    return AfterValidator(checked)


@dataclass(frozen=True)
class _DeviceTable:
    card: _Id
    chip: Annotated[int, Field(ge=0, le=3)] = 0
    physical_id: _Id | None = None
    mounted: bool = True
    health: Annotated[str, _one_of(*HEALTH_STATES)] = "OK"
    memory_total_mb: _Total | None = None
    memory_used_mb: _Used | None = None
    processes: tuple[_ProcessTable, ...] = ()


@dataclass(frozen=True)
class _NodeTable:
    soc_name: Annotated[str, _text(r"[\w-]{1,40}", 'a name from torch.npu.get_device_name, such as "Ascend910B3"')]
    driver_version: _Version
    cann_version: _Version
    cards: Annotated[tuple[_Id, ...], Field(min_length=1, max_length=_MAX_CHIPS)]
    memory_total_mb: _Total
    memory_used_mb: _Used = 0
    description: Annotated[str, _text(r"[^\n]{0,200}", "one line of up to 200 characters")] = ""
    smi_name: Annotated[str, _text(r"[\w-]{1,40}( [\w-]{1,20})?", 'a name from npu-smi, such as "910B3"')] | None = None
    architecture: Literal["aarch64", "x86_64"] | None = None
    chips_per_card: Annotated[int, Field(ge=1, le=4)] | None = None
    smi_failure: Annotated[int, _one_of(*DCMI_FAILURES)] | None = None
    device: tuple[_DeviceTable, ...] = ()


def profile_from(table: Mapping[str, Any], *, name: str, where: str) -> Profile:
    try:
        node = from_json(_NodeTable, dict(table))
    except ShapeError as error:
        _refuse(where, str(error), "Correct it; docs/simulation.md describes each key. Text needs quotes.")
    return Profile(
        name=name,
        soc_name=node.soc_name,
        driver_version=node.driver_version,
        cann_version=node.cann_version,
        chips=_chips(node, where),
        architecture=node.architecture or platform.machine(),
        description=node.description,
        smi_name=node.smi_name,
        smi_failure=node.smi_failure,
    )


def _names_a_file(text: str) -> bool:
    try:
        return "/" in text or text.endswith(".toml") or Path(text).is_file()
    except OSError:  # too long for a file name
        return False


def _chips(node: _NodeTable, where: str) -> tuple[Chip, ...]:
    if len(set(node.cards)) < len(node.cards):
        _refuse(where, "cards names a card twice", "Give different card ids.")
    count = node.chips_per_card or traits_of(generation_of(node.soc_name)).chips_per_card
    places = [(card, chip) for card in sorted(node.cards) for chip in range(count)]
    described = _by_place(node.device, places, where)
    devices = (described.get(place, _DeviceTable(*place)) for place in places)
    chips = tuple(_chip(device, node, count, where) for device in devices if device.mounted)
    if not 0 < len(chips) <= _MAX_CHIPS:
        _refuse(where, f"cards makes {len(chips)} devices", f"Give from 1 to {_MAX_CHIPS}.")
    if len({chip.physical_id for chip in chips}) < len(chips):
        _refuse(where, "two devices have the same physical_id", "Give each its own.")
    return chips


def _by_place(
    devices: tuple[_DeviceTable, ...], places: list[tuple[int, int]], where: str
) -> dict[tuple[int, int], _DeviceTable]:
    by_place = {}
    for number, device in enumerate(devices, start=1):
        here = f"{where}, [[device]] number {number}"
        card, chip = place = device.card, device.chip
        if place not in places:
            allowed = f"Use a card from {sorted({card for card, _ in places})} and a chip below {places[-1][1] + 1}."
            _refuse(here, f"the node has no card {card} chip {chip}", allowed)
        if place in by_place:
            _refuse(here, f"card {card} chip {chip} is described twice", "Merge the two tables.")
        by_place[place] = device
    return by_place


def _chip(device: _DeviceTable, node: _NodeTable, chips_per_card: int, where: str) -> Chip:
    total = device.memory_total_mb or node.memory_total_mb
    used = node.memory_used_mb if device.memory_used_mb is None else device.memory_used_mb
    if used > total:
        here = f"{where}, card {device.card} chip {device.chip}"
        _refuse(here, f"memory_used_mb is {used}", f"Give at most memory_total_mb, which is {total}.")
    physical_id = device.card * chips_per_card + device.chip if device.physical_id is None else device.physical_id
    processes = tuple(Process(**vars(process)) for process in device.processes)
    return Chip(device.card, device.chip, physical_id, total, used, device.health, processes)


def _refuse(where: str, fault: str, remedy: str) -> NoReturn:
    raise HilError(f"in {where}: {fault}", remedy)
