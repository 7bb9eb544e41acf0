"""Which checks a change needs, in which generations, and the likeliest to fail first."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ascend_hil.node.generations import GENERATIONS
from ascend_hil.plugin.estimates import launch_group
from ascend_hil.record.model import LEVELS, Check, Subject, name_of
from ascend_hil.review.reach.change import Change, Edit, Files
from ascend_hil.review.reach.dependents import Dependents
from ascend_hil.review.reach.map import MAPPED_SUBJECT, Checks, FileReach, ReachMap
from ascend_hil.review.reach.outline import Kind
from ascend_hil.text import some

ONE_GENERATION = GENERATIONS[-1]
_ABOUT_GENERATIONS = ("identity", "ipc")
_DECIDE_THE_PATH = ("transformers", "megatron-core", "megatron-bridge", "mindspeed")  # that verl's code takes


@dataclass(frozen=True)
class Choice:
    """A check that the map does not know is always wanted."""

    needed: bool = True  # False if the change can affect no check
    # These three hold names without the generation.
    scores: Mapping[str, float] = field(default_factory=dict)  # how likely each is to fail; the quickest first
    left_out: frozenset[str] = frozenset()
    in_every_generation: frozenset[str] = frozenset()
    names_a_chip: bool = False  # then the checks that the map does not know run in every generation too
    needing: str | None = None  # only the checks of this optional subject
    only: frozenset[str] | None = None  # exactly the checks with these ids
    by_file: Mapping[str, Checks] = field(default_factory=dict)  # those that reach each changed file's changes
    by_edit: Sequence[Checks] = ()  # the same for each changed function, statement or config
    reasons: Sequence[str] = ()  # why more runs than reaches the changed functions

    def of(self, checks: Sequence[Check]) -> list[Check]:
        has_the_one = {name_of(check.id) for check in checks if check.generation == ONE_GENERATION}
        chosen = [check for check in checks if self._wants(check, name_of(check.id) in has_the_one)]
        places = self._places_of_files({_file_of(check.id) for check in checks if check.level == LEVELS[0]})
        below_full = {launch_group(check) for check in chosen if check.level != LEVELS[-1]}
        return sorted(chosen, key=lambda it: (launch_group(it) not in below_full, places[_file_of(it.id)]))

    def _places_of_files(self, with_quick_checks: Collection[str]) -> Mapping[str, int]:
        """A file's checks share launches. Among equals, one with a quick check is first: those compare the most."""
        places: dict[str, int] = defaultdict(lambda: len(self.scores))
        ranked = sorted(self.scores, key=lambda name: (-self.scores[name], _file_of(name) not in with_quick_checks))
        for place, name in enumerate(ranked):
            places.setdefault(_file_of(name), place)
        return places

    def expected(self, file: str, checks: Sequence[Check]) -> list[str]:
        """The ids of those that should judge the change to this file. Without a map, that is all of them."""
        return [check.id for check in checks if self.needing or name_of(check.id) in self.by_file.get(file, ())]

    def would_repeat(self, failed: str, check: Check) -> bool:
        """Whether it reaches every edit that a failed check reaches. The quick checks about generations never do."""
        return check.area not in _ABOUT_GENERATIONS and self._edits_of(failed) <= self._edits_of(check.id)

    def _edits_of(self, check_id: str) -> set[int]:
        name = name_of(check_id)
        is_known = name in self.scores
        return {number for number, checks in enumerate(self.by_edit) if name in checks or not is_known}

    def _wants(self, check: Check, exists_in_the_one: bool) -> bool:
        if self.only is not None:
            return check.id in self.only
        name = name_of(check.id)
        if not self.needed or name in self.left_out or (self.needing and self.needing not in check.needs.optional):
            return False
        differs = name in self.in_every_generation or (self.names_a_chip and name not in self.scores)
        return (
            check.generation == ONE_GENERATION or check.area in _ABOUT_GENERATIONS or differs or not exists_in_the_one
        )


def _file_of(check_id: str) -> str:
    return check_id.partition("::")[0]


def choose(change: Change, reach: ReachMap, subjects: Sequence[Subject], edited: Collection[str] = ()) -> Choice:
    """`subjects` are the installed ones. `edited` are the files of checks that have changed since they were traced."""
    edits = list(change.edits())
    if not edits and not change.data:
        return Choice(needed=False)
    stale = reach.subjects != identity_of(change.old, subjects)
    dependents = Dependents(reach, change.new, stale)
    affected = {edit: dependents.of(edit) for edit in edits}
    # A check that few others share an edit with is the likeliest to be about it.
    scores: Counter[str] = Counter()
    for checks in affected.values():
        scores.update(dict.fromkeys(checks, 1 / max(len(checks), 1)))
    by_file: dict[str, Checks] = defaultdict(frozenset)
    for edit, checks in affected.items():
        by_file[edit.file] |= checks
    for file in change.data:
        by_file[file] = reach.files.get(file, FileReach()).importers
    # Under another release, or once a new config exists, any check may read what it did not read before.
    unknown_data = [file for file in change.data if stale or file not in change.old]
    chosen = set(reach.seconds) if unknown_data else set().union(*by_file.values())
    for file in {edit.file for edit in edits if edit.runs_on_import}:
        chosen |= _one_for_each_area(dependents.importers(file), chosen, reach)
    return Choice(
        scores={name: scores[name] for name in sorted(chosen, key=lambda name: (reach.seconds[name], name))},
        left_out=frozenset(name for name in reach.seconds.keys() - chosen if _file_of(name) not in edited),
        in_every_generation=frozenset(name for edit in edits if edit.names_a_chip for name in affected[edit]),
        names_a_chip=any(edit.names_a_chip for edit in edits),
        by_file=dict(by_file),
        by_edit=(*affected.values(), *(by_file[file] for file in change.data)),
        reasons=_reasons(unknown_data, [edit for edit in edits if affected[edit]], stale, edited),
    )


def choose_without_map(change: Change, subject: str) -> Choice:
    edits = list(change.edits())
    return Choice(bool(edits or change.data), names_a_chip=any(edit.names_a_chip for edit in edits), needing=subject)


def identity_of(files: Files, subjects: Sequence[Subject]) -> dict[str, str]:
    """Of all that decides which of verl's functions a check runs, apart from the check."""
    code = hashlib.sha256()
    for file in sorted(file for file in files if file.endswith(".py")):
        code.update(file.encode() + files[file].replace(b"\r\n", b"\n"))
    others = {each.name: each.commit or each.version or "" for each in subjects if each.name in _DECIDE_THE_PATH}
    return {MAPPED_SUBJECT: code.hexdigest()[:16], **others}


def _one_for_each_area(importers: Checks, chosen: set[str], reach: ReachMap) -> set[str]:
    """To show that the file still imports. Areas import differently."""
    slowest_first = sorted(importers, key=lambda name: (name not in chosen, reach.seconds[name], name), reverse=True)
    return set({name.split("/")[1]: name for name in slowest_first}.values())


def _reasons(data: Sequence[str], edits: Iterable[Edit], stale: bool, edited: Collection[str]) -> tuple[str, ...]:
    on_import = sorted({edit.file for edit in edits if edit.part.kind is Kind.EFFECT})
    reasons = {
        f"all checks, for {', '.join(some(data, 2))}": data,
        f"all that import {', '.join(some(on_import, 2))}, for code that runs on import": on_import,
        "callers found by name, as the map is of another version": stale,
        f"all of {', '.join(some(sorted(edited), 1))}, which changed after the last `make reach`": edited,
    }
    return tuple(reason for reason, applies in reasons.items() if applies)
