"""What a run on a fixed copy says about the fixes."""

from collections.abc import Iterator, Sequence

from ascend_hil.defects import KnownDefect
from ascend_hil.record.model import FAILURES, Check, Outcome


def needs_a_fix(defect: KnownDefect) -> bool:
    return defect.open and defect.severity == "silent" and defect.id.startswith("verl-")


def complaints(checks: Sequence[Check], gone: Sequence[KnownDefect]) -> Iterator[str]:
    """`gone` are the defects that no check may show, and of which at least one check must pass."""
    for check in checks:
        if check.outcome in FAILURES:
            yield f"{check.id}: {check.outcome}: {check.message.partition(chr(10))[0]}"
    for defect in gone:
        own = [check for check in checks if defect.shows_in(check.id)]
        if showing := [check.id for check in own if check.defect == defect.id]:
            yield f"{defect.id} still shows in {showing[0]}" + ("" if defect.fix else ", and has no fix")
        elif not any(check.outcome is Outcome.PASSED for check in own):
            yield f"{defect.id} is not proved fixed: " + (f"{own[0].id} is {own[0].outcome}" if own else "no check ran")
