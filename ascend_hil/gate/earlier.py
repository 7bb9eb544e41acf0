"""What earlier runs showed: the base of a pull request, or the last release."""

from collections import defaultdict
from collections.abc import Iterable

from ascend_hil.errors import Cause
from ascend_hil.record.compare import grown_breaches, regression
from ascend_hil.record.model import FAILURES, JUDGED, NOT_JUDGED, Check, Measurement, Outcome, Run

_FAILING = FAILURES | {Outcome.KNOWN_DEFECT}


class Earlier:
    """A result is compared only with those of the same model, on the same kind of node."""

    def __init__(self, runs: Iterable[Run]) -> None:
        self._results: dict[tuple[str, str], list[tuple[Run, Check]]] = defaultdict(list)
        for run in runs:
            for check in run.checks:
                self._results[check.generation, check.id].append((run, check))

    def judged(self, generation: str, check_id: str) -> bool:
        """On any node, with any model."""
        return any(old.outcome in JUDGED for _, old in self._results.get((generation, check_id), ()))

    def knows(self, run: Run, check: Check) -> bool:
        """Whether these runs show how the subject did in this check, if only that it lacked the feature."""
        return any(old.outcome in JUDGED or old.outcome is Outcome.NOT_APPLICABLE for old in self._like(run, check))

    def had_failure(self, run: Run, check: Check) -> bool:
        if not (check.raised or check.breaches or check.defect):  # nothing to compare
            return False
        return any(_same_kind(old, check) and regression(old, check) is None for old in self._like(run, check))

    def had_gap(self, run: Run, check: Check) -> bool:
        if check.outcome not in NOT_JUDGED or check.excuse is None or check.excuse.cause is Cause.UNSTATED:
            return False
        return any((old.outcome, old.excuse) == (check.outcome, check.excuse) for old in self._like(run, check))

    def grown(self, run: Run, check: Check) -> list[Measurement]:
        """The errors that are larger than in every earlier failure that had errors."""
        each = [grown_breaches(old, check) for old in self._like(run, check) if old.breaches]
        return each[0] if each and all(each) else []

    def _like(self, run: Run, check: Check) -> list[Check]:
        results = self._results.get((check.generation, check.id), ())
        return [old for other, old in results if _conditions(other) == _conditions(run)]


def _conditions(run: Run) -> tuple[str | None, bool]:
    return run.model, any(node.simulated for node in run.nodes)


def _same_kind(old: Check, new: Check) -> bool:
    if new.outcome is Outcome.KNOWN_DEFECT and (new.raised or new.breaches):
        return old.outcome in _FAILING and old.defect in (None, new.defect)
    return (old.outcome, old.defect) == (new.outcome, new.defect)
