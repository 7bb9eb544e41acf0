"""Whether a result is worse than an earlier one, and a limit looser. Only typed fields count, never a message."""

import math
from collections import defaultdict

from ascend_hil.errors import Cause
from ascend_hil.record.model import FAILURES, NOT_JUDGED, Check, Fault, Measurement, Outcome, Raise
from ascend_hil.record.question import Effect

GROWTH_FACTOR = 1.5  # an error may vary this much between runs, and still be the same error
_PRECISION, _SERIES_PRECISION = 1e-4, 1e-2  # relative. A series may keep only three digits
FAILING = FAILURES | {Outcome.KNOWN_DEFECT}


def signature(check: Check) -> tuple[Outcome, str | None, Raise | None, frozenset[str]]:
    """Equal for two failures of one kind, whatever their size."""
    return check.outcome, check.defect, check.raised, frozenset(breach.name for breach in check.breaches)


def effect_of(old: Check, new: Check) -> Effect | None:
    """The one rule for "worse", which the gate, `diff` and `review` share. None for a pass that fixes nothing."""
    if _passed(new):
        return Effect.FIXED if blames_the_subject(old) else None
    if new.outcome not in FAILING and not new.breaches:
        stated = new.outcome in NOT_JUDGED and new.excuse and new.excuse.cause is not Cause.UNSTATED
        same = (old.outcome, old.excuse) == (new.outcome, new.excuse)
        return Effect.STILL_EXCUSED if stated and same else Effect.NOT_JUDGED
    if _passed(old) or (old.outcome in NOT_JUDGED and blames_the_subject(new)):
        return Effect.BROKEN  # whoever is blamed
    if not (blames_the_subject(old) and blames_the_subject(new)):
        return Effect.NOT_JUDGED  # two equal errors of the harness or the node say nothing of the subject
    return Effect.STILL_FAILING if _had_all_of(old, new) else Effect.WORSE


def blames_the_subject(check: Check) -> bool:
    if check.outcome is Outcome.ERROR or check.fault not in (None, Fault.SUBJECT):
        return False
    return check.outcome in FAILING or bool(check.breaches)


def _passed(check: Check) -> bool:
    return check.outcome is Outcome.PASSED and not check.breaches


def _had_all_of(old: Check, new: Check) -> bool:
    """Whether one failure already had all that is wrong in another."""
    same_defect = new.defect is not None and new.defect == old.defect
    if not (new.raised or new.breaches):
        return same_defect  # there is nothing else to compare
    if _defects_of(old) and _defects_of(old).isdisjoint(_defects_of(new)):
        return False  # a second fault may be too small to grow the error, and still spoil the defect's prediction
    if new.raised and not _had_exception(old.raised, new.raised, same_defect):
        return False
    earlier = _breaches_by_name(old)
    known = all(any(_same_place(was, now) for was in earlier.get(now.name, ())) for now in new.breaches)
    return known and not grown_breaches(old, new)


def _defects_of(check: Check) -> set[str]:
    return {check.defect} if check.defect else set(check.resembles)


def _had_exception(old: Raise | None, new: Raise, same_defect: bool) -> bool:
    # A known defect predicts its own exception, whose origin may move when the subject is refactored.
    if old is None or not (same_defect or _identity(old) == _identity(new)):
        return False
    return set(new.findings) <= set(old.findings) or (same_defect and not old.findings)  # format version 1 kept none


def _identity(raised: Raise) -> tuple[str, str]:
    """Our own functions move to other files between releases, which says nothing of the subject."""
    file, _, function = raised.origin.rpartition(":")
    return raised.kind, function if file.startswith(("suites/", "ascend_hil/")) else raised.origin


def grown_breaches(old: Check, new: Check) -> list[Measurement]:
    """The measurements that were over their limits in `old`, and are much further over in `new`."""
    earlier = _breaches_by_name(old)
    return [now for now in new.breaches if now.name in earlier and all(_grew(was, now) for was in earlier[now.name])]


def moved_breaches(old: Check, new: Check) -> list[Measurement]:
    """The same for those that differ either way, by more than rounding could make them."""
    earlier = _breaches_by_name(old)
    return [now for now in new.breaches if now.name in earlier and all(_moved(was, now) for was in earlier[now.name])]


def _moved(old: Measurement, new: Measurement) -> bool:
    def differ(was: float | None, now: float | None, precision: float) -> bool:
        return not math.isclose(_size(was), _size(now), rel_tol=precision, abs_tol=2 * _size(old.limit))

    if new.explained:
        return False
    points = zip(old.series, new.series, strict=True) if _have_equal_series_length(old, new) else ()
    return differ(old.value, new.value, _PRECISION) or any(differ(*each, _SERIES_PRECISION) for each in points)


def _breaches_by_name(check: Check) -> dict[str, list[Measurement]]:
    by_name = defaultdict(list)
    for breach in check.breaches:
        by_name[breach.name].append(breach)
    return dict(by_name)


def _grew(old: Measurement, new: Measurement) -> bool:
    if new.explained:
        return False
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
