"""What the gate decides. The fields are the keys of `ascend-hil gate --json`."""

from dataclasses import dataclass

from ascend_hil.gate.policy import Policy
from ascend_hil.gate.waivers import WaiverUse
from ascend_hil.record.describe import NodeKind
from ascend_hil.record.findings import Objection, Verdict


@dataclass(frozen=True)
class GenerationVerdict:
    generation: str
    verdict: Verdict
    node: NodeKind
    required: int
    passed: int  # of the required checks, those that passed and never failed
    passed_on_hardware: int
    findings: tuple[Objection, ...]
    completable: tuple[str, ...] = ()  # the ids of the runs that count, where a further run could close their gaps


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    policy: Policy
    decided: float  # seconds since the epoch
    base: str | None  # the id of the run whose failures are excused
    generations: tuple[GenerationVerdict, ...]
    waivers: tuple[WaiverUse, ...]
