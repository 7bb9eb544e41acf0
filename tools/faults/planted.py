"""One-line faults that were written by hand. AREA.toml lists those that the checks of that area must catch."""

import functools
import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from ascend_hil.defects import load_defects
from ascend_hil.errors import HilError
from ascend_hil.files import read_own_toml
from ascend_hil.paths import root
from ascend_hil.record.model import Check
from tools.copies import copy_with, installed_file, package_of, why_not_covered
from tools.faults.trials import FaultTrial

_OTHER_LISTS = ("mutants", "regressions")


@dataclass(frozen=True)
class Planted:
    id: str
    area: str
    file: str  # as imported, like verl/utils/device.py; or mocks/..., for what stands in for the vendor's code
    old: str  # must occur exactly once in the file
    new: str
    caught_by: str = ""  # a -k expression that saves time; without it the whole area runs
    generation: str = "a5"
    level: str = "standard"  # one that names a defect always runs at level full
    deadline_scale: float = 1.0  # below 1 for a fault that shows as a hang
    needs: Sequence[str] = ()  # other subjects, or releases, without which it cannot show: "megatron-core>=0.18"
    defect: str = ""  # an open defect in the same code, whose own check must fail and not be excused
    first_layer: str = ""  # the phase and layer that the failure must name: "backward: layer 2 MLP"
    stage: str = ""  # of a whole job, which the failure must name as the first wrong one

    def broken_text(self) -> str:
        text = installed_file(self.file).read_text()
        if text.count(self.old) != 1:
            raise HilError(
                f"fault {self.id}: its text occurs {text.count(self.old)} times in {self.file}",
                "Update it, or give it the releases that it `needs`.",
            )
        return text.replace(self.old, self.new)


def load_faults() -> list[Planted]:
    files = [file for file in sorted(Path(__file__).parent.glob("*.toml")) if file.stem not in _OTHER_LISTS]
    return [Planted(area=file.stem, **entry) for file in files for entry in read_own_toml(file)["fault"]]


def trials(names: Collection[str], sample: int | None, seed: int) -> list[FaultTrial]:
    """A sample is drawn from the faults that can run here. The others are always included, as not covered."""
    named = [_trial(fault) for fault in load_faults() if not names or _is_named(fault, names)]
    if not named:
        raise HilError("no fault has such an id, area or package", "See the lists in tools/faults/.")
    chosen = [trial for trial in named if trial.why_not_covered]
    for area in sorted({trial.area for trial in named}):
        possible = [trial for trial in named if trial.area == area and not trial.why_not_covered]
        chosen += random.Random(seed).sample(possible, min(sample, len(possible))) if sample else possible
    return chosen


def _is_named(fault: Planted, names: Collection[str]) -> bool:
    if fault.defect and "defects" in names:
        return True
    return fault.area in names or fault.id in names or package_of(fault.file) in names


def _trial(fault: Planted) -> FaultTrial:
    selection = [f"suites/{fault.area}", "-m", fault.generation, "-k", fault.caught_by]
    selection += [f"--deadline-scale={fault.deadline_scale}", f"--level={'full' if fault.defect else fault.level}"]
    return FaultTrial(
        fault.id,
        fault.area,
        lambda folder: copy_with({fault.file: fault.broken_text()}, folder),
        [selection],
        why_not_covered(fault.file, fault.needs),
        verify=functools.partial(_verify, fault),
    )


def _verify(fault: Planted, check: Check) -> None:
    if fault.defect:
        defects = load_defects(root() / "suites")
        if not any(defect.id == fault.defect and defect.shows_in(check.id) for defect in defects):
            raise HilError(f"{check.id} caught it, and is no check of {fault.defect}", "Narrow its caught_by.")
    if expected := fault.first_layer or fault.stage:
        stage = check.observations.get("first wrong stage", "no layer")
        named = f"{check.divergence.phase}: {check.divergence.layer}" if check.divergence else stage
        if named != expected:
            raise HilError(f"{check.id} names {named!r}, and not {expected!r}", "Correct the search, or the fault.")
