"""When two results, or two limits, are the same."""

import math
import re
from collections import defaultdict

from ascend_hil.record.model import Check, Outcome, Run

_INCIDENTAL = re.compile(r"(?:/[^\s/:'\"]+){2,}|\b0x[0-9a-f]+|\b[0-9a-f]{8,}\b|\b\d+(?:\.\d+)?(?:e[-+]?\d+)?")


def by_check(run: Run | None) -> dict[tuple[str, str], list[Check]]:
    """The attempts at each check, by generation and id."""
    attempts = defaultdict(list)
    for check in run.checks if run else ():
        attempts[check.generation, check.id].append(check)
    return dict(attempts)


def signature(check: Check) -> tuple[Outcome, str | None, str, frozenset[str]]:
    """Equal for two failures that differ only in paths, addresses and numbers."""
    first_line = check.message.strip().partition("\n")[0][:1000]
    over_limit = frozenset(measurement.name for measurement in check.measurements if not measurement.within_limit)
    return check.outcome, check.defect, _INCIDENTAL.sub("#", first_line), over_limit


def is_looser(old: float | None, new: float | None) -> bool:
    """No limit is the loosest of all."""
    before, after = (math.inf if limit is None else limit for limit in (old, new))
    return after > before and not math.isclose(after, before, rel_tol=1e-6)
