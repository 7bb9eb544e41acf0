"""What passes between pytest, a supervisor and its ranks, and how a launch's results become values or an error."""

import io
import pickle
from dataclasses import dataclass, field
from typing import Any

from ascend_hil.ranks.failures import ImportFailed, Raised, RankCrashed, RankError, RankTimedOut, Unstoppable
from ascend_hil.ranks.program import Imports
from ascend_hil.ranks.races import Race


@dataclass(frozen=True)
class RankSpec:
    index: int
    device_index: int | None
    call: bytes  # the pickled (program, args), opened only after the rank's imports


@dataclass(frozen=True)
class Launch:
    """The ranks that one supervisor runs on one node."""

    ranks: tuple[RankSpec, ...]
    count: int  # on all nodes together
    imports: Imports
    environment: dict[str, str]
    seconds: float  # counted from when every rank has its imports
    start_up_seconds: float
    spawn: bool = False  # else fork, from a process that has loaded `imports` unless they need the device's runtime
    verifies_mask: bool = False  # each forked rank first shows that the runtime follows its mask

    @property
    def total_timeout(self) -> float:
        """How long a supervisor may take, clean-up included, before it is itself given up."""
        return self.start_up_seconds + self.seconds + 90


@dataclass
class RankResult:
    index: int
    value: bytes | None = None
    raised: Raised | None = None
    failed_import: bool = False
    ignores_mask: bool = False  # so it opened no device, and must be spawned
    death: str | None = None  # how it ended, if without an answer
    signal: int | None = None  # that killed it
    output: str = ""
    stack: str = ""
    place: str = ""  # its node, on a cluster

    @property
    def label(self) -> str:
        return f"rank {self.index} on {self.place}" if self.place else f"rank {self.index}"


@dataclass
class LaunchResult:
    ranks: list[RankResult]
    expired_after: float | None = None
    cann_log: str = ""
    races: list[Race] = field(default_factory=list)
    unstoppable: list[int] = field(default_factory=list)
    events: dict[str, bytes] = field(default_factory=dict)  # for ranks on other nodes, which may still wait for them
    start_method: str = "fork"  # as in the record
    seconds: float = 0.0
    reused_from: str | None = None  # as in the record


class _WithoutTorch(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] in ("torch", "torch_npu", "verl", "transformers"):
            raise TypeError(f"a rank returned a {module}.{name}; return plain data or numpy arrays")
        return super().find_class(module, name)


def load_without_torch(data: bytes) -> Any:
    """On a lab node `import torch` loads the driver, which pytest's own process must never do."""
    return _WithoutTorch(io.BytesIO(data)).load()


def values_of(result: LaunchResult, imports: Imports) -> list[Any]:
    """Each rank's value. If the launch failed, this raises the one failure that explains the others."""
    if result.unstoppable:
        raise Unstoppable(result.unstoppable)
    # A rank that raises stays alive, so it cannot have caused a crash; a crash does make its peers raise.
    for rank in result.ranks:
        if rank.death:
            crash = RankCrashed(f"{rank.label} {rank.death}", _details(result, first=rank))
            crash.signal = rank.signal
            raise crash
    raised = sorted((rank.raised.when, rank.index, rank.raised, rank) for rank in result.ranks if rank.raised)
    for _, _, error, rank in raised:
        if rank.failed_import:
            raise ImportFailed(", ".join(imports.modules), error)
        details = _details(result, first=rank)
        raise error.hil_error or RankError(f"{rank.label} raised {error}", details, error, rank.output)
    if silent := [rank for rank in result.ranks if rank.value is None]:
        names = ", ".join(rank.label for rank in silent)
        raise RankTimedOut(
            f"no answer from {names} in {result.expired_after or 0:g} s; --deadline-scale allows more",
            _details(result, first=silent[0]),
        )
    return [load_without_torch(rank.value) for rank in result.ranks if rank.value is not None]


def _details(result: LaunchResult, first: RankResult) -> str:
    ordered = sorted(result.ranks, key=lambda rank: (rank is not first, rank.raised.when if rank.raised else 0))
    parts = [(rank.label, rank.raised.traceback if rank.raised else rank.stack) for rank in ordered]
    parts.append(("CANN's log", result.cann_log))
    return "\n".join(f"--- {name} ---\n{text.rstrip()}" for name, text in parts if text)
