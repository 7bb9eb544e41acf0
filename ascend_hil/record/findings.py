"""A verdict, and the findings that it follows from. Their fields are keys of the commands' JSON."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from ascend_hil.record.model import Defect


class Verdict(StrEnum):
    """From worst to best. A page says "No", "Not fully checked", and "Yes" for the last two."""

    FAIL = "fail"
    TOO_LITTLE_EVIDENCE = "too little evidence"
    PASS_WITH_WAIVERS = "pass with waivers"
    PASS = "pass"

    @property
    def rank(self) -> int:
        return list(Verdict).index(self)

    @property
    def is_yes(self) -> bool:
        return self in (Verdict.PASS, Verdict.PASS_WITH_WAIVERS)


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return min(set(verdicts), key=lambda verdict: verdict.rank, default=Verdict.TOO_LITTLE_EVIDENCE)


class Topic(StrEnum):
    """What a finding is about. Code goes by this; `Finding.kind` is wording for people."""

    FAILURE = "failure"  # a check that the record itself shows as failed, and that nothing excuses
    OPEN_DEFECT = "open_defect"  # which the rules allow
    UNMET_DEFECT = "unmet_defect"  # a silent one that none of a policy's recipes can meet
    EXCUSE = "excuse"  # which the rules accept
    STACK_DIFFERENCE = "stack_difference"
    OTHER = "other"


@dataclass(frozen=True)
class Objection:
    at_best: Verdict  # the best verdict that it leaves possible; PASS for what is only shown
    kind: str
    text: str
    checks: tuple[str, ...] = ()
    topic: Topic = Topic.OTHER
    defect: Defect | None = None  # the open defect that it is about


def harm_of(finding: Objection) -> tuple[object, ...]:
    """A key that sorts defects by their harm, after all other findings."""
    return finding.defect.rank if finding.defect else ()


def gap(kind: str, text: str, checks: tuple[str, ...] = ()) -> Objection:
    return Objection(Verdict.TOO_LITTLE_EVIDENCE, kind, text, checks)


def merged(findings: Iterable[Objection]) -> tuple[Objection, ...]:
    """One finding for each cause, the worst first."""
    checks: dict[Objection, dict[str, None]] = defaultdict(dict)
    for finding in findings:
        checks[dataclasses.replace(finding, checks=())].update(dict.fromkeys(finding.checks))
    causes = [dataclasses.replace(cause, checks=tuple(ids)) for cause, ids in checks.items()]
    return tuple(sorted(causes, key=lambda finding: (finding.at_best.rank, harm_of(finding))))
