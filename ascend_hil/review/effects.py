"""What a change did to each check, from its results on both sides."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ascend_hil.defects import KnownDefect
from ascend_hil.errors import Cause
from ascend_hil.evidence import KNOWN_ERROR, KNOWN_ERROR_NAME, describe_divergence
from ascend_hil.record.compare import FAILING, effect_of, grown_breaches, moved_breaches
from ascend_hil.record.describe import describe_measurement, message_lines, words
from ascend_hil.record.model import NOT_JUDGED, REVIEW, Check, Outcome
from ascend_hil.record.question import Effect, Entry
from ascend_hil.review.own_checks import module_of_check
from ascend_hil.text import one_line

_SUBJECT_CAN_CAUSE = (Cause.NODE_LACKS_FEATURE, Cause.RELEASE_TOO_OLD, Cause.UNSTATED)


def needs_base(new: Check, defects: Iterable[KnownDefect], subject: str) -> bool:
    """A pass is compared only where the subject has had a defect that shows in this check."""
    if new.outcome is Outcome.PASSED:
        return any(each.shows_in(new.id) and any(subject in ranges for ranges in each.affects) for each in defects)
    return new.outcome not in NOT_JUDGED or new.excuse is None or new.excuse.cause in _SUBJECT_CAN_CAUSE


def entries_of(base: Mapping[str, Check], checks: Sequence[Check], defects: Sequence[KnownDefect]) -> list[Entry]:
    """One entry for each group of checks with the same effect and cause."""
    groups: dict[tuple[Effect, object], list[Check]] = defaultdict(list)
    exact = {defect.id for defect in defects if any(it.quantity == KNOWN_ERROR for it in defect.requires)}
    for new in checks:
        old = base.get(new.id)
        effect = effect_of(old, new) if old else None
        # The change has altered a wrong result, and only a known defect's exact error could show that it added nothing.
        if old and effect is Effect.STILL_FAILING and new.defect not in exact and moved_breaches(old, new):
            effect = Effect.NOT_JUDGED
        if old and effect and effect is not Effect.STILL_EXCUSED:
            groups[effect, _common_cause(old if effect is Effect.FIXED else new)].append(new)
    titles = {defect.id: f"{defect.id}: {defect.title}" for defect in defects}
    return [_entry(effect, base[news[0].id], news, titles) for (effect, _), news in groups.items()]


def _common_cause(check: Check) -> object:
    if check.outcome not in FAILING:
        return check.outcome, check.excuse
    if check.area == REVIEW:
        return check.message  # one error stops every module that imports its own
    return check.defect or check.raised or check.area


def _entry(effect: Effect, old: Check, news: Sequence[Check], titles: Mapping[str, str]) -> Entry:
    new = news[0]
    failing = old if effect is Effect.FIXED else new
    unexplained = [each for each in new.measurements if each.name == KNOWN_ERROR_NAME and old.defect and not new.defect]
    telling = unexplained or grown_breaches(old, new) or moved_breaches(old, new) or failing.breaches
    measured = telling[0].name if telling else None
    title = titles.get(failing.defect or "", f"{new.area}: {new.title}")
    if effect is Effect.NOT_JUDGED and moved_breaches(old, new):
        title = f"The change alters a result that was wrong already, so check it by hand: {title}"
    if new.area == REVIEW and effect is not Effect.FIXED:
        title = f"{module_of_check(new.id)} does not import"
    ids = tuple(check.id for check in news)
    return Entry(effect, title, ids, _result(old, measured), _result(new, measured), new.reproduce)


def _result(check: Check, measured: str | None = None) -> str:
    reading = next((each for each in (*check.breaches, *check.measurements) if each.name == measured), None)
    detail = f"{reading.name} {describe_measurement(reading)}" if reading else _symptom(check)
    if reading and check.divergence:
        detail = f"{describe_divergence(check.divergence)} {detail}"
    return one_line(f"{words(check.outcome)}: {detail}".removesuffix(": "))


def _symptom(check: Check) -> str:
    """Without the advice on a fixed defect, which the entry's title names already."""
    return next((line for line in message_lines(check) if f"(known defect {check.defect})" not in line), "")
