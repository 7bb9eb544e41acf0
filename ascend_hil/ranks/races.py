"""The races that the simulated device has logged, and whose they are. docs/simulation.md says how it finds them."""

import re
from dataclasses import dataclass
from pathlib import Path

from ascend_hil.ranks.blame import SUBJECTS
from ascend_hil.record.model import Fault

LOG_VARIABLE = "ASCEND_HIL_SIM_RACE_LOG"
# As Order::describe in mocks/site/torch_npu/csrc/order.h writes them.
_ACCESS = re.compile(r"^  (?:earlier|later) ", re.MULTILINE)
_FRAME = re.compile(r"^    (?P<file>.+):(?P<line>\d+) in (?P<function>\S+)$", re.MULTILINE)


@dataclass(frozen=True)
class Race:
    summary: str  # one line, with both accesses
    report: str  # with their stacks
    origin: str  # the innermost frame in a subject, as for an exception; of the earlier access if it has one
    fault: Fault


def races_in(log: Path) -> list[Race]:
    """Each once, however many ranks and layers made it."""
    reports = log.read_text(errors="replace").split("\n\n") if log.exists() else []
    races = [_race_of(report) for report in reports if report]
    return list({re.sub(r"stream \d+", "", race.summary): race for race in reversed(races)}.values())[::-1]


def _race_of(report: str) -> Race:
    kind, *accesses = _ACCESS.split(report)
    frames = [_responsible_frame(access) for access in accesses]
    described = [
        access.partition("\n")[0] + (f", at {frame['file']}:{frame['line']}" if frame else "")
        for access, frame in zip(accesses, frames, strict=True)
    ]
    ranked = sorted(filter(None, frames), key=lambda frame: not _is_in_a_subject(frame))
    origin = f"{ranked[0]['file']}:{ranked[0]['function']}" if ranked else ""
    # A backward pass shows no caller, so only two accesses of our own prove that our program left out the wait.
    fault = Fault.HARNESS if len(ranked) == 2 and not _is_in_a_subject(ranked[0]) else Fault.SUBJECT
    return Race(f"{kind.strip()}. A {', then a '.join(described)}", report, origin, fault)


def _responsible_frame(access: str) -> re.Match[str] | None:
    """torch only does what its caller asked for."""
    frames = [frame for frame in _FRAME.finditer(access) if not frame["file"].startswith(("torch/", "torch_npu/"))]
    return next(filter(_is_in_a_subject, frames), frames[0] if frames else None)


def _is_in_a_subject(frame: re.Match[str]) -> bool:
    return frame["file"].partition("/")[0] in SUBJECTS
