"""What a check asks of a slime job, and what it learns."""

from dataclasses import dataclass, field
from typing import Any, Literal

from ascend_hil.integrity import Finding, Fingerprint

TRAINERS = 2
BUFFER_BYTES = 12_000  # a few weights, so that every pass takes several buckets
Split = Literal["tp-ep", "tp-etp", "pp", "dp"]  # how the two trainer ranks share the model


@dataclass(frozen=True)
class SlimeJob:
    """A new trainer and new engines, and a sync at each of `steps`. Engines start from the checkpoint of step 0."""

    name: str
    mode: str
    transport: str
    steps: tuple[int, ...] = (0, 1, 2, 2, 3)
    flags: tuple[str, ...] = ()
    pulls: bool = True  # engines copy each version from the shared directory into a local one
    shared_dir_of: str | None = None  # an earlier job of the launch, whose directory this one is given too
    local_dir_of: str | None = None
    damage: Literal["flipped bit", "missing shard"] | None = None  # to what is published, before engines read it
    reconnects: bool = False  # before the last sync, as after an engine has been replaced
    quantization: dict[str, Any] | None = None


@dataclass(frozen=True)
class Plan:
    split: Split
    jobs: tuple[SlimeJob, ...]
    engine_sizes: tuple[int, ...] = (1, 1)  # the ranks of each engine


@dataclass
class Served:
    """One engine rank, after a sync."""

    findings: list[Finding]
    calls: list[str]  # since the last sync
    version: str | None
    experts_are_finite: bool
    refusal: str | None  # why it would not take a damaged version
    held: list[Fingerprint] = field(default_factory=list)  # of all its weights, where it has findings


@dataclass
class Published:
    """A version's directory, as the post-write hook of rank 0 saw it."""

    index: dict[str, Any]
    shards: dict[str, list[str]]  # the names in each file
    nbytes: int


@dataclass
class SlimeSync:
    engines: list[Served]
    metrics: dict[str, float]
    published: Published | None = None
    hooked: list[str] = field(default_factory=list)  # the directories that this rank gave the post-write hook
    left_in_shared_dir: list[str] = field(default_factory=list)
