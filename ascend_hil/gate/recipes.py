"""Whether any of the recipes that ship can meet a defect. Only a proof that none can is an excuse."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ascend_hil.record.model import Defect, Run, Subject
from ascend_hil.text import Phrase

_OTHER_TRAINER = "slime"  # a recipe is a job of verl, which runs none of its code

Holds = Callable[[str], bool | None]  # for one condition of a trigger. None where the recipe does not show it


@dataclass(frozen=True)
class ShippedJob:
    name: str
    models: tuple[Holds, ...]  # its policy, reference and critic. Empty where triggers do not describe its code


@dataclass(frozen=True)
class ShippedRecipes:
    """A policy's recipes, as read."""

    jobs: tuple[ShippedJob, ...]
    verl: Subject  # whose defaults they were read with
    known: tuple[Defect, ...] = ()  # today's entries, which may know more ways to meet a defect than an older record

    def describes(self, run: Run) -> bool:
        """Another verl may have other defaults, and so make another job of the same recipe."""
        return any(subject.name == "verl" and _same_code(subject, self.verl) for subject in run.subjects)

    def why_it_counts(self, run: Run, generation: str, defect: Defect) -> str | None:
        """Why the defect, which this run showed, still counts. None if no recipe can meet it."""
        if not (self.jobs and self.describes(run)):
            return "the recipes were read with another verl"
        if _OTHER_TRAINER in defect.packages:
            return None
        ways = [trigger.when for trigger in defect.triggers if generation in trigger.generations]
        if not ways:
            return "the record does not say which jobs meet it"
        today = (trigger for each in self.known if each.id == defect.id for trigger in each.triggers)
        ways += [trigger.when for trigger in today if generation in trigger.generations]
        for job in self.jobs:
            if not job.models:
                return Phrase("the recipe {name} has an entry point or an engine that we do not know", name=job.name)
            if not all(_ruled_out(conditions, holds) for conditions in ways for holds in job.models):
                return Phrase("the recipe {name} can meet it", name=job.name)
        return None


def _ruled_out(conditions: Sequence[str], holds: Holds) -> bool:
    """One that is known to be false is enough. What else the defect takes, such as images, is taken as given."""
    return any(holds(condition) is False for condition in conditions)


def _same_code(one: Subject, other: Subject) -> bool:
    if one.digest and other.digest:
        return one.digest == other.digest
    return one.commit is not None and one.commit == other.commit and one.dirty is other.dirty is False
