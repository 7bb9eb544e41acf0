"""When two results, or two limits, are the same. Only typed fields count, never a message."""

import math
from collections import defaultdict
from enum import StrEnum

from packaging.version import Version

from ascend_hil.record.model import Check, Measurement, Outcome, Raise, Run

GROWTH_FACTOR = 1.5  # an error may vary this much between runs, and still be the same error


class Regression(StrEnum):
    """How a failure is worse than an earlier one."""

    DIFFERENT = "different"  # another exception, another finding, another limit, or another place
    GROWN = "grown"


def by_check(run: Run | None) -> dict[tuple[str, str], list[Check]]:
    """The attempts at each check, by generation and id."""
    attempts = defaultdict(list)
    for check in run.checks if run else ():
        attempts[check.generation, check.id].append(check)
    return dict(attempts)


def signature(check: Check) -> tuple[Outcome, str | None, Raise | None, frozenset[str]]:
    """Equal for two failures of one kind, whatever their size."""
    return check.outcome, check.defect, check.raised, frozenset(breach.name for breach in check.breaches)


def regression(old: Check, new: Check) -> Regression | None:
    """None if `old` already had all that is wrong in `new`."""
    if grown_breaches(old, new):
        return Regression.GROWN
    # A known defect predicts its own exception, whose origin may move when the subject is refactored.
    same_defect = new.defect is not None and new.defect == old.defect
    if new.raised not in (None, old.raised) and not (same_defect and old.raised):
        return Regression.DIFFERENT
    if new.raised and old.raised and not same_defect and set(new.raised.findings) - set(old.raised.findings):
        return Regression.DIFFERENT
    earlier = _breaches_by_name(old)
    known = all(any(_same_place(was, now) for was in earlier.get(now.name, ())) for now in new.breaches)
    return None if known else Regression.DIFFERENT


def grown_breaches(old: Check, new: Check) -> list[Measurement]:
    """The measurements that were over their limits in `old`, and are much further over in `new`."""
    earlier = _breaches_by_name(old)
    return [now for now in new.breaches if now.name in earlier and all(_grew(was, now) for was in earlier[now.name])]


def _breaches_by_name(check: Check) -> dict[str, list[Measurement]]:
    by_name = defaultdict(list)
    for breach in check.breaches:
        by_name[breach.name].append(breach)
    return dict(by_name)


def _grew(old: Measurement, new: Measurement) -> bool:
    if _size(new.value) > _size(old.value) * GROWTH_FACTOR:
        return True
    # A second error can hide below the worst value. Up to the limit, a point may move by rounding alone.
    points = zip(old.series, new.series, strict=True) if _have_equal_series_length(old, new) else ()
    return any(_size(now) > _size(was) * GROWTH_FACTOR + _size(old.limit) for was, now in points)


def _same_place(old: Measurement, new: Measurement) -> bool:
    if old.place is None or new.place is None:
        return True
    if _have_equal_series_length(old, new):  # then each token was compared, and which one is worst is chance
        return old.place.tensor == new.place.tensor
    return old.place == new.place


def _have_equal_series_length(old: Measurement, new: Measurement) -> bool:
    return len(old.series) == len(new.series) > 0


def _size(value: float | None) -> float:
    return math.inf if value is None else abs(value)


def is_looser(old: float | None, new: float | None) -> bool:
    """No limit is the loosest of all."""
    before, after = (math.inf if limit is None else limit for limit in (old, new))
    return after > before and not math.isclose(after, before, rel_tol=1e-6)


def release_of(version: str | None) -> Version | None:
    """The release that a version is or leads to: 0.9.0 for 0.9.0.dev. None if it is unknown."""
    parsed = parse_version(version)
    return parsed and Version(parsed.base_version)


def parse_version(version: str | None) -> Version | None:
    try:
        return Version(version or "")
    except ValueError:  # InvalidVersion, or too many digits
        return None
