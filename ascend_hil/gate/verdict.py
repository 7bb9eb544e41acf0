"""What the gate decides. The fields are the keys of `ascend-hil gate --json`."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from ascend_hil.gate.policy import Policy
from ascend_hil.gate.waivers import WaiverUse
from ascend_hil.record.describe import NodeKind


class Verdict(StrEnum):
    """From worst to best."""

    FAIL = "fail"
    TOO_LITTLE_EVIDENCE = "too little evidence"
    PASS_WITH_WAIVERS = "pass with waivers"
    PASS = "pass"

    @property
    def rank(self) -> int:
        return list(Verdict).index(self)

    @property
    def ships(self) -> bool:
        return self in (Verdict.PASS, Verdict.PASS_WITH_WAIVERS)


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return min(set(verdicts), key=lambda verdict: verdict.rank, default=Verdict.PASS)


class Topic(StrEnum):
    """What a finding is about. Code goes by this; `Finding.kind` is wording for people."""

    FAILURE = "failure"  # a check that the record itself shows as failed, and that nothing excuses
    OPEN_DEFECT = "open_defect"  # which the policy allows
    EXCUSE = "excuse"  # which the policy accepts
    STACK_DIFFERENCE = "stack_difference"
    OTHER = "other"


@dataclass(frozen=True)
class Finding:
    at_best: Verdict  # the best verdict that it leaves possible; PASS for what is only shown
    kind: str
    text: str
    checks: tuple[str, ...] = ()
    topic: Topic = Topic.OTHER


@dataclass(frozen=True)
class GenerationVerdict:
    generation: str
    verdict: Verdict
    node: NodeKind
    required: int
    passed: int  # of the required checks, those that passed and never failed
    passed_on_hardware: int
    findings: tuple[Finding, ...]
    completable: tuple[str, ...] = ()  # the ids of the runs that count, where a further run could close their gaps


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    policy: Policy
    decided: float  # seconds since the epoch
    base: str | None  # the id of the run whose failures are excused
    generations: tuple[GenerationVerdict, ...]
    waivers: tuple[WaiverUse, ...]
