"""From the results of a launch to its values, or to the one failure that explains the rest."""

from typing import Any

from ascend_hil.ranks.failures import ImportFailed, RankCrashed, RankError, RankTimedOut, Unstoppable
from ascend_hil.ranks.program import Imports
from ascend_hil.ranks.wire import LaunchResult, RankResult, load_without_torch


def values_of(result: LaunchResult, imports: Imports) -> list[Any]:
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
