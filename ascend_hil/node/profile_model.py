"""A node profile: everything that the simulated node shows."""

import dataclasses
import platform
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ascend_hil.node.generations import generation_of, smi_name_of
from ascend_hil.node.model import Device, Process

TorchNpu = Literal["present", "absent", "raising"]


@dataclass(frozen=True)
class Chip:
    card: int
    chip: int
    physical_id: int
    memory_total_mb: int
    memory_used_mb: int = 0
    health: str = "OK"
    processes: tuple[Process, ...] = ()


@dataclass(frozen=True)
class Profile:
    """Only files are validated, so `dataclasses.replace` can give a case any odd name or version."""

    name: str
    soc_name: str
    driver_version: str
    cann_version: str
    chips: tuple[Chip, ...]
    architecture: str = field(default_factory=platform.machine)
    description: str = ""
    smi_name: str | None = None  # what npu-smi prints, where that does not follow from soc_name
    smi_failure: int | None = None  # the dcmi code with which every npu-smi call fails

    @property
    def generation(self) -> str:
        return generation_of(self.soc_name)

    @property
    def cards(self) -> tuple[int, ...]:
        return tuple(dict.fromkeys(chip.card for chip in self.chips))

    @property
    def chips_per_card(self) -> int:
        return 1 + max((chip.chip for chip in self.chips), default=0)

    @property
    def devices(self) -> tuple[Device, ...]:
        """What a probe of this node should find."""
        name = self.smi_name or smi_name_of(self.soc_name)
        return tuple(Device(logical_id=position, name=name, **vars(chip)) for position, chip in enumerate(self.chips))

    def with_cards(self, ids: Iterable[int]) -> "Profile":
        """The same node with just these cards, as a container sees it. A card that it lacks is added, idle."""
        chips = (chip for card in sorted(set(ids)) for chip in self._chips_of(card))
        return dataclasses.replace(self, chips=tuple(chips))

    def _chips_of(self, card: int) -> list[Chip]:
        if card in self.cards:
            return [chip for chip in self.chips if chip.card == card]
        idle, count = min(self.chips, key=lambda chip: chip.memory_used_mb), self.chips_per_card
        return [Chip(card, n, card * count + n, idle.memory_total_mb, idle.memory_used_mb) for n in range(count)]


@dataclass(frozen=True)
class NodeFiles:
    """A simulated node's files, which a case may delete or damage."""

    smi: Path
    cann_home: Path
    cann_info: Path
