"""What a run would do, before it is left unattended."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from ascend_hil.defects import KnownDefect
from ascend_hil.errors import HilError
from ascend_hil.lab.lab import Lab
from ascend_hil.lab.settings import spell_devices
from ascend_hil.record.model import AREAS, Check, Outcome, Subject
from ascend_hil.record.store import load_run
from ascend_hil.text import count

_RUNS_CONSULTED = 10
_MOCKED_SECONDS = 0.02
_FORKED_SECONDS = 1.0
_SPAWNED_SECONDS = 20.0  # a guess: mostly the imports of a new process


def preview_lines(lab: Lab, checks: Sequence[Check], runs: Path) -> list[str]:
    lines = []
    known = _earlier_durations(runs, lab)
    guess = _FORKED_SECONDS if lab.simulates else _SPAWNED_SECONDS
    total = 0.0
    for generation in sorted({check.generation for check in checks}):
        pool = lab.pool(generation)
        lines.append(f"{generation.upper()} on devices {spell_devices([each.logical_id for each in pool.devices])}")
        for area in AREAS:
            if not (here := [check for check in checks if (check.generation, check.area) == (generation, area)]):
                continue
            fitting = [check for check in here if check.needs.devices <= len(pool.devices)]
            seconds = sum(known.get(check.id, _MOCKED_SECONDS if check.needs.mocked else guess) for check in fitting)
            total += seconds
            short = f"; {len(here) - len(fitting)} need more devices" if len(fitting) < len(here) else ""
            most = max(check.needs.devices for check in here)
            lines.append(f"  {area:<9}{len(here):>5} checks, up to {most} devices, about {_rounded(seconds)}{short}")
    timed = sum(check.id in known for check in checks)
    basis = f"{timed} of {len(checks)} checks are timed by earlier runs here, and the rest are guessed"
    return [*lines, f"About {_rounded(total)} with one worker ({basis}). Nothing was run."]


def fixed_defect_lines(
    defects: Sequence[KnownDefect], checks: Sequence[Check], subjects: Sequence[Subject]
) -> list[str]:
    """Said before the run, so that nobody takes an old release's failures for a broken node."""
    present = [defect for defect in defects if not defect.open and defect.present_in(subjects)]
    shown = [defect for defect in present if any(defect.shows_in(check.id) for check in checks)]
    if not shown:
        return []
    failing = {check.id for check in checks if any(defect.shows_in(check.id) for defect in shown)}
    releases = "; ".join(sorted({defect.fixed_in or "" for defect in shown}))
    return [
        f"ascend-hil: this stack has {count(len(shown), 'defect')} that upstream has fixed, "
        f"so up to {count(len(failing), 'check')} will fail by design",
        f"  fixed in: {releases}",
    ]


mended_defect_lines = fixed_defect_lines  # its name in 0.1


def _earlier_durations(runs: Path, lab: Lab) -> dict[str, float]:
    hardware = not lab.simulates and not lab.own_node.simulated
    durations: dict[str, float] = {}
    for folder in sorted(runs.glob("*"))[-_RUNS_CONSULTED:]:
        with contextlib.suppress(HilError):
            run = load_run(folder)
            if any(node.simulated != hardware for node in run.nodes):
                durations |= {check.id: check.duration for check in run.checks if check.outcome is Outcome.PASSED}
    return durations


def _rounded(seconds: float) -> str:
    return f"{max(seconds, 1):.0f} s" if seconds < 90 else f"{seconds / 60:.0f} min"
