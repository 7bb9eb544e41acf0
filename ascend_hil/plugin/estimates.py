"""How long checks will take, for `--preview` and the order of work. It counts launches, each with a fixed weight."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from ascend_hil.files import read_own_toml
from ascend_hil.lab.lab import Lab
from ascend_hil.lab.settings import spell_devices
from ascend_hil.paths import root
from ascend_hil.record.model import AREAS, Check
from ascend_hil.text import count

_ONE_LAUNCH = ("runtime", "algorithm")  # areas whose conftest.py serves most checks with one
# In these areas each check has a long launch of its own, unless the suite lists its file as sharing them.
_TRAINING = ("fsdp", "megatron", "rollout", "job", "models")

# Guesses. A simulated node's are rounded measurements; nothing has been timed on hardware.
_CHECK_SECONDS = 0.02
_SIMULATED = {"start-up": 15.0, "launch": 1.0, "training": 4.0, "imports": 12.0}
_HARDWARE = {"start-up": 60.0, "launch": 15.0, "training": 45.0, "imports": 25.0}


def launch_group(check: Check) -> tuple[str, int]:
    """Equal for checks that may share a launch."""
    file = check.id.partition("::")[0]
    if check.area in _TRAINING and file not in _files_that_share_launches():
        return check.id, check.attempt
    return check.area if check.area in _ONE_LAUNCH else file, check.attempt


@dataclass(frozen=True)
class Work:
    launches: int
    seconds: float  # one after another
    device_seconds: float


@dataclass(frozen=True)
class Estimates:
    seconds: Mapping[str, float]
    spawns: bool  # each launch then pays for its imports

    @classmethod
    def for_run(cls, lab: Lab) -> Self:
        spawns = not lab.simulates and bool(lab.settings.spawn or lab.settings.ray)
        return cls(_SIMULATED if lab.is_simulated else _HARDWARE, spawns)

    def of(self, checks: Iterable[Check]) -> Work:
        """A launch that several of them share counts once."""
        launches, seconds, device_seconds = set(), 0.0, 0.0
        for check in checks:
            seconds += _CHECK_SECONDS
            if check.needs.devices and (launch := _guessed_launch(check)) not in launches:
                launches.add(launch)
                seconds += self._launch_seconds(check)
                device_seconds += self._launch_seconds(check) * check.needs.devices
        return Work(len(launches), seconds, device_seconds)

    def _launch_seconds(self, check: Check) -> float:
        imports = self.seconds["imports"] if self.spawns else 0.0
        return self.seconds["training" if check.area in _TRAINING else "launch"] + imports


def preview_lines(lab: Lab, checks: Sequence[Check], workers: int | None = None) -> list[str]:
    lines, estimates = [], Estimates.for_run(lab)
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
            most = max(check.needs.devices for check in here)
            short = f"; {len(here) - len(fitting)} need more devices" if len(fitting) < len(here) else ""
            lines.append(
                f"  {area:<9}{len(here):>5} checks, up to {count(most, 'device')}, "
                f"about {_rounded(work.seconds)} in {_launches(work.launches)}{short}"
            )
    # A run lasts as long as its busiest part: the workers, the devices, or the longest group.
    whole, workers = estimates.of(check for group in groups.values() for check in group), workers or 1
    longest = max((estimates.of(group).seconds for group in groups.values()), default=0)
    seconds = estimates.seconds["start-up"] + max(whole.seconds / workers, device_seconds, longest)
    total = f"About {_rounded(seconds)} for {_launches(whole.launches)} with {count(workers, 'worker')}"
    return [*lines, f"{total} (a rough guess). Nothing was run."]


@functools.cache
def _files_that_share_launches() -> frozenset[str]:
    table = root() / "suites" / "shared_launches.toml"
    return frozenset(read_own_toml(table)["files"] if table.is_file() else ())


def _guessed_launch(check: Check) -> object:
    """Only running a check shows its launches. The cases of a function mostly share one."""
    if check.area in _TRAINING:
        return check.generation, launch_group(check)
    function = check.id.partition("[")[0]
    return check.generation, check.attempt, function.partition("::")[0] if check.area in _ONE_LAUNCH else function


def _can_run(lab: Lab, check: Check) -> bool:
    return not (check.needs.hardware and lab.is_simulated) and not (check.needs.cluster and not lab.settings.ray)


def _launches(number: int) -> str:
    return f"{number} launch" if number == 1 else f"{number} launches"


def _rounded(seconds: float) -> str:
    return f"{max(seconds, 1):.0f} s" if seconds < 90 else f"{seconds / 60:.0f} min"
