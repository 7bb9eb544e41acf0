"""Which known defects a failure is."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ascend_hil.defects.model import KnownDefect
from ascend_hil.defects.predictions import Failure
from ascend_hil.record.model import Subject


def identify(
    defects: Iterable[KnownDefect], check_id: str, symptoms: Failure | Sequence[str], subjects: Sequence[Subject]
) -> KnownDefect | None:
    """The defect that predicts every symptom. Plain messages can match only a `signature`."""
    failure = symptoms if isinstance(symptoms, Failure) else Failure(messages=symptoms)
    matches = [defect for defect in _suspects(defects, check_id, subjects) if defect.predicts(failure)]
    # A release that has a fixed defect must fail, even where an open one looks the same.
    return min(matches, key=lambda d: (d.present_in(subjects) is None, d.open), default=None)


def identify_all(
    defects: Sequence[KnownDefect], check_id: str, failure: Failure, subjects: Sequence[Subject]
) -> list[KnownDefect]:
    """As `identify`, but an old release may show several fixed defects in one check. They come in the list's order."""
    if single := identify(defects, check_id, failure, subjects):
        return [single]
    shown = []
    for defect in _suspects(defects, check_id, subjects):
        left = defect.unexplained(failure)
        if not defect.open and len(left) < len(failure.symptoms):
            shown.append(defect)
            failure = replace(failure, symptoms=left)
    return [] if failure.symptoms else shown


def resembled(defects: Iterable[KnownDefect], failure: Failure | str) -> KnownDefect | None:
    """A defect whose workaround is worth trying, though it does not excuse this check."""
    typed = Failure(messages=[failure]) if isinstance(failure, str) else failure
    return next((defect for defect in defects if defect.stops_some_nodes and defect.predicts(typed)), None)


def predicted(defects: Iterable[KnownDefect], check_id: str, subjects: Sequence[Subject]) -> tuple[str, ...]:
    return tuple(d.id for d in defects if d.shows_in(check_id) and d.present_in(subjects))


def _suspects(defects: Iterable[KnownDefect], check_id: str, subjects: Sequence[Subject]) -> list[KnownDefect]:
    return [defect for defect in defects if defect.shows_in(check_id) and defect.present_in(subjects) is not False]
