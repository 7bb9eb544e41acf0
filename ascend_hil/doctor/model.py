"""The components that `doctor` reports, what it saw on a node, and the problems that it finds there."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from packaging.version import Version

from ascend_hil.errors import HilError
from ascend_hil.node.generations import OTHER, Traits, generation_of, traits_of
from ascend_hil.node.mask import MASK_VARIABLE, visible_logical_ids
from ascend_hil.node.model import Device
from ascend_hil.node.smi_text import SmiInfo
from ascend_hil.record.model import Subject
from ascend_hil.subjects.requirements import UnmetRequirement
from ascend_hil.subjects.versions import parse_version

NOT_PYTHON = ("driver", "cann")
Level = Literal["error", "warning", "note"]  # an error means that the node is not ready


@dataclass(frozen=True)
class Component:
    label: str
    spelling: str  # a regular expression, in which a space is any one separator or none
    majors: range  # a number outside it is something else: NVIDIA's driver, a product's release, a size


# By published name. A longer name comes before the one that it starts with.
COMPONENTS = {
    "driver": Component(
        "Driver", "(?:ascend |npu )?(?:hdk(?: driver)?|driver)|(?:昇腾|npu)? 驱动(?:程序)?", range(20, 40)
    ),
    "cann": Component("CANN", "(?:ascend )?(?:cann(?: toolkit)?)|ascend toolkit", range(5, 20)),
    "torch-npu": Component("torch_npu", "(?:py)?torch npu|ascend extension for pytorch|pta", range(1, 4)),
    "torch": Component("torch", "(?:py)?torch", range(1, 4)),
    "verl": Component("verl", "verl", range(2)),
    "transformers": Component("transformers", "transformers", range(4, 8)),
    "vllm-ascend": Component("vllm-ascend", "vllm ascend(?: plugin)?", range(2)),
    "vllm": Component("vLLM", "vllm", range(2)),
    "triton-ascend": Component("triton-ascend", "triton ascend", range(3, 6)),
    "mindspeed": Component("MindSpeed", "mindspeed(?: core)?", range(1)),
    "megatron-bridge": Component("megatron-bridge", "megatron bridge", range(2)),
    "megatron-core": Component("megatron-core", "megatron(?: core| lm)?|mcore", range(2)),
    "slime": Component("slime", "slime", range(2)),
}


@dataclass(frozen=True)
class Mention:
    name: str
    version: str
    hint: str = ""  # where it comes from, if that says what was meant to be installed, and not what is


@dataclass(frozen=True)
class NodeProblem:
    level: Level
    topic: str
    problem: str
    remedy: str


@dataclass(frozen=True)
class Verl:
    """What a verl does on Ascend. The defaults are those of 0.9.1."""

    version: str | None = None  # None when no verl is installed
    knows_a5: bool = True
    falls_back_from_card_1: bool = True


@dataclass
class Facts:
    """None is a value that could not be had, and `failures` says why, by topic."""

    live: bool  # this very node, not a paste
    smi: SmiInfo | None = None
    soc_name: str | None = None
    driver_version: str | None = None
    cann_version: str | None = None
    architecture: str | None = None
    torch_version: str | None = None
    torch_npu_version: str | None = None
    torch_device_count: int | None = None
    simulated: bool = False
    verl: Verl = field(default_factory=Verl)
    shm_free_mb: int | None = None
    listening_ports: frozenset[int] = frozenset()
    absent_hccl_files: tuple[str, ...] = ()  # of those that A5 needs
    environment: Mapping[str, str] = field(default_factory=dict)  # the harmless part of each known variable
    failures: dict[str, HilError] = field(default_factory=dict)
    packages: Mapping[str, Subject] = field(default_factory=dict)  # the other components, by published name
    conflicts: dict[str, tuple[str, ...]] = field(default_factory=dict)  # a paste's answers, where it has several
    set_aside: tuple[Mention, ...] = ()  # versions in a paste that a better source contradicts
    named_generation: str | None = None  # by a paste's words, as in `Atlas 800T A2`
    unmet: tuple[UnmetRequirement, ...] = ()  # what keeps checks from running

    @property
    def versions(self) -> dict[str, str]:
        """Of each component that has one."""
        found = {name: subject.version for name, subject in self.packages.items()} | {
            "driver": self.driver_version,
            "cann": self.cann_version,
            "torch": self.torch_version,
            "torch-npu": self.torch_npu_version,
            "verl": self.verl.version,
        }
        return {name: version for name in COMPONENTS if (version := found.get(name))}

    @property
    def subjects(self) -> list[Subject]:
        """The packages whose release is known, as the known defects take them."""
        known = {
            name: version
            for name, version in self.versions.items()
            if name not in NOT_PYTHON and exact_version(version)
        }
        return [self.packages.get(name) or Subject(name, version, "") for name, version in known.items()]

    @property
    def generation(self) -> str:
        if self.soc_name:
            return generation_of(self.soc_name)
        return self.smi.generation if self.smi else self.named_generation or OTHER

    @property
    def traits(self) -> Traits:
        return traits_of(self.generation)

    @property
    def devices(self) -> tuple[Device, ...]:
        return self.smi.devices if self.smi else ()

    @property
    def mask(self) -> str | None:
        return self.environment.get(MASK_VARIABLE)

    @property
    def visible(self) -> tuple[Device, ...]:
        return tuple(self.devices[n] for n in visible_logical_ids(self.mask, len(self.devices)))


def label_of(name: str) -> str:
    return COMPONENTS[name].label


def exact_version(version: str | None) -> Version | None:
    """None also for `2.7`, which names a series: its releases differ in what they pair with."""
    return parse_version(version) if re.match(r"[0-9]{1,9}\.[0-9]{1,9}\.[0-9]", version or "") else None
