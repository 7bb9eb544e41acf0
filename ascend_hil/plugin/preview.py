"""What a run would do, before it is left unattended."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ascend_hil.defects import KnownDefect
from ascend_hil.lab.lab import Lab
from ascend_hil.lab.settings import spell_devices
from ascend_hil.plugin.estimates import Estimates, launch_group
from ascend_hil.record.model import AREAS, Check, Subject
from ascend_hil.text import count


def preview_lines(lab: Lab, checks: Sequence[Check], runs: Path, workers: int | None = None) -> list[str]:
    lines, estimates = [], Estimates.for_run(lab, runs)
    groups, device_seconds = defaultdict(list), 0.0
    for generation in sorted({check.generation for check in checks}):
        devices = lab.pool(generation).devices
        lines.append(f"{generation.upper()} on devices {spell_devices([each.logical_id for each in devices])}")
        for area in AREAS:
            if not (here := [check for check in checks if (check.generation, check.area) == (generation, area)]):
                continue
            fitting = [check for check in here if check.needs.devices <= len(devices)]
            running = [check for check in fitting if _can_run(lab, check)]
            for check in running:
                groups[launch_group(check)].append(check)
            work = estimates.of(running)
            device_seconds += 0 if lab.simulates else work.device_seconds / len(devices)
            short = f"; {len(here) - len(fitting)} need more devices" if len(fitting) < len(here) else ""
            lines.append(
                f"  {area:<9}{len(here):>5} checks, up to {max(check.needs.devices for check in here)} devices, "
                f"about {_rounded(work.seconds)} in {_launches(work.launches)}{short}"
            )
    # A run lasts as long as its busiest part: the workers, the devices, or the longest group.
    whole, workers = estimates.of(check for group in groups.values() for check in group), workers or 1
    longest = max((estimates.of(group).seconds for group in groups.values()), default=0)
    seconds = estimates.start_up + max(whole.seconds / workers, device_seconds, longest)
    timed = sum(map(estimates.knows, checks))
    basis = f"{timed} of {len(checks)} checks are timed by earlier runs here, and the rest are guessed"
    total = f"About {_rounded(seconds)} for {_launches(whole.launches)} with {count(workers, 'worker')}"
    return [*lines, f"{total} ({basis}). Nothing was run."]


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


def _can_run(lab: Lab, check: Check) -> bool:
    simulated = lab.simulates or lab.own_node.simulated
    return not (check.needs.hardware and simulated) and not (check.needs.cluster and not lab.settings.ray)


def _launches(number: int) -> str:
    return f"{number} launch" if number == 1 else f"{number} launches"


def _rounded(seconds: float) -> str:
    return f"{max(seconds, 1):.0f} s" if seconds < 90 else f"{seconds / 60:.0f} min"
