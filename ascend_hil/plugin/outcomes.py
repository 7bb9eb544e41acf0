"""From the exception that ended a check to its outcome, and whose fault that is."""

import dataclasses

import pytest

from ascend_hil.errors import HilError, NotApplicable, NotCovered, NotRun, Unmet
from ascend_hil.evidence import LimitsExceeded, Mismatch
from ascend_hil.integrity.findings import WeightsDiffer
from ascend_hil.ranks.blame import origin_of
from ascend_hil.ranks.failures import Raced, RankCrashed, RankError, RankFailure, RankTimedOut
from ascend_hil.ranks.races import Race
from ascend_hil.record.model import Check, Fault, Outcome, Raise

_OUTCOMES: tuple[tuple[type[BaseException], Outcome, Fault | None], ...] = (
    (NotCovered, Outcome.NOT_COVERED, None),
    (NotApplicable, Outcome.NOT_APPLICABLE, None),
    (Unmet, Outcome.SKIPPED, None),
    (pytest.skip.Exception, Outcome.SKIPPED, None),
    (NotRun, Outcome.NOT_RUN, Fault.ENVIRONMENT),
    (HilError, Outcome.ERROR, Fault.ENVIRONMENT),
    (RankCrashed, Outcome.CRASHED, Fault.SUBJECT),
    (RankTimedOut, Outcome.TIMED_OUT, Fault.SUBJECT),
    (RankError, Outcome.FAILED, Fault.SUBJECT),
    (Raced, Outcome.FAILED, Fault.SUBJECT),
    (AssertionError, Outcome.FAILED, Fault.SUBJECT),
    (pytest.xfail.Exception, Outcome.ERROR, Fault.HARNESS),  # only a known defect may expect a failure
    (pytest.fail.Exception, Outcome.FAILED, Fault.SUBJECT),
    (BaseException, Outcome.ERROR, Fault.HARNESS),
)


def outcome_of(error: BaseException) -> tuple[Outcome, Fault | None]:
    if isinstance(error, RankFailure) and error.fault is not Fault.SUBJECT:
        return Outcome.ERROR, error.fault
    return next((outcome, fault) for kind, outcome, fault in _OUTCOMES if isinstance(error, kind))


def raise_of(error: BaseException) -> Raise | None:
    if isinstance(error, Raced):
        return raise_of_race(error.first)
    if isinstance(error, RankError):
        return Raise(error.raised.kind, error.raised.origin)
    return (
        None if isinstance(error, LimitsExceeded) else Raise(type(error).__name__, origin_of(error), _findings(error))
    )


def raise_of_race(race: Race) -> Raise:
    return Raise("Race", race.origin)


def _findings(error: BaseException) -> tuple[str, ...]:
    if isinstance(error, WeightsDiffer):
        return tuple(sorted({f"{finding.name}: {finding.look}" for finding in error.findings}))
    return tuple(f"{name}: {value}" for name, value in error.found.items()) if isinstance(error, Mismatch) else ()


def message_of(error: BaseException) -> str:
    plain = isinstance(error, HilError | RankFailure | AssertionError | pytest.skip.Exception | pytest.fail.Exception)
    return str(error) if plain and str(error) else f"{type(error).__name__}: {error}"


class SharedFailures:
    """One cause is one failure: a moved API, or a launch that hangs. The later checks that meet it are not run."""

    def __init__(self) -> None:
        self._first: dict[str, Check] = {}

    def counted_once(self, check: Check, shared: str | None) -> Check:
        first = self._first.setdefault(shared, check) if shared else check
        if first is check:
            return check
        return dataclasses.replace(
            check,
            outcome=Outcome.NOT_RUN,
            fault=None if check.fault is Fault.SUBJECT else check.fault,
            message=f"{check.message}\nSee the first failure, {first.id}.",
            traceback="",
            raised=None,
            defect=None,
        )
