"""Which failures a failed `runtime` check explains. Decided when the run ends, so that order does not matter."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ascend_hil.defects import matches_id
from ascend_hil.record.compare import signature
from ascend_hil.record.model import Check, Fault, Outcome


@dataclass(frozen=True)
class ExplainedChecks:
    """An `explains` marker: the checks that rely on what a runtime check shows."""

    checks: tuple[str, ...]  # ids below suites/, in which only * is special
    devices: int = 1  # the fewest that such a check uses at once


@dataclass(frozen=True)
class Reliance:
    """What the record does not say about a check."""

    has_ranks: bool = False
    explains: tuple[ExplainedChecks, ...] = ()


Entry = tuple[Check, Reliance]


def reassigned(entries: Sequence[Entry]) -> list[Check]:
    """The same checks, with the environment at fault for each explained failure and for its cause."""
    failed = [(scope, check) for check, reliance in entries if _is_unexplained(check) for scope in reliance.explains]
    failed.sort(key=lambda pair: (pair[0].devices, pair[1].id))  # a device that cannot compute is the deeper cause
    files = _by_file(entries)
    causes: dict[int, str] = {}
    for scope, cause in failed:
        for (generation, _), siblings in files.items():
            if generation == cause.generation:
                causes = {id(check): cause.id for check in _explained(scope, siblings)} | causes
    named = set(causes.values())
    return [_blamed(check, causes.get(id(check)), check.id in named) for check, _ in entries]


def _by_file(entries: Sequence[Entry]) -> dict[tuple[str, str], list[Check]]:
    """Those that can be explained, or speak against an explanation."""
    files = defaultdict(list)
    for check, reliance in entries:
        if reliance.has_ranks:
            files[check.generation, check.id.partition("::")[0]].append(check)
    return files


def _explained(scope: ExplainedChecks, siblings: Sequence[Check]) -> Iterator[Check]:
    """A runtime check covers more than any job uses, so the other checks of the file must bear it out."""
    relying = [check for check in siblings if matches_id(scope.checks, check.id) and _devices(check) >= scope.devices]
    failed = [check for check in relying if _is_unexplained(check)]
    if len(failed) < sum(check.outcome is Outcome.PASSED for check in relying):
        return
    relying_ids = {check.id for check in relying}
    seen_without = {signature(check) for check in siblings if check.id not in relying_ids and _is_unexplained(check)}
    yield from (check for check in failed if signature(check) not in seen_without)


def _is_unexplained(check: Check) -> bool:
    return check.fault is Fault.SUBJECT and check.defect is None


def _devices(check: Check) -> int:
    """A check that another's launch has served leased none itself."""
    return max((len(use.logical_ids) for use in check.device_uses), default=check.needs.devices)


def _blamed(check: Check, cause: str | None, is_cause: bool) -> Check:
    if is_cause and _is_unexplained(check):
        return dataclasses.replace(check, fault=Fault.ENVIRONMENT)
    if cause:
        return dataclasses.replace(check, fault=Fault.ENVIRONMENT, explained_by=cause)
    return check
