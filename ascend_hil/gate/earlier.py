"""What earlier runs showed: the base of a pull request, or the last release."""

from collections import defaultdict
from collections.abc import Iterable

from ascend_hil.gate.conditions import node_and_model
from ascend_hil.record.compare import effect_of, grown_breaches
from ascend_hil.record.model import JUDGED, Check, Measurement, Outcome, Run
from ascend_hil.record.review import Effect


class Earlier:
    """A result is compared only with those of the same model, and simulated with simulated."""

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
        return any(effect_of(old, check) is Effect.STILL_FAILING for old in self._like(run, check))

    def excuses(self, run: Run, check: Check, effect: Effect) -> bool:
        """Only on the very same kind of node: a failure under another driver may have another cause."""
        return any(
            effect_of(old, check) is effect
            and node_and_model(other, check.generation) == node_and_model(run, check.generation)
            for other, old in self._results.get((check.generation, check.id), ())
        )

    def grown(self, run: Run, check: Check) -> list[Measurement]:
        """The errors that are larger than in every earlier failure that had errors."""
        each = [grown_breaches(old, check) for old in self._like(run, check) if old.breaches]
        return each[0] if each and all(each) else []

    def _like(self, run: Run, check: Check) -> list[Check]:
        results = self._results.get((check.generation, check.id), ())
        return [old for other, old in results if _setting(other) == _setting(run)]


def _setting(run: Run) -> tuple[str | None, bool]:
    return run.model, any(node.simulated for node in run.nodes)
