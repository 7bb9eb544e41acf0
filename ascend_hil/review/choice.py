"""Which checks a change needs, in which generations, and the likeliest to fail first."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from ascend_hil.gate.must_pass import RequiredCheck
from ascend_hil.node.generations import GENERATIONS
from ascend_hil.plugin.estimates import launch_group
from ascend_hil.record.model import LEVELS, Check, Subject, name_of
from ascend_hil.review.change import Change, Edit, Files
from ascend_hil.review.outline import Kind, Outline, Part, module_of, outline_of
from ascend_hil.review.reach_map import MAPPED_SUBJECT, Checks, FileReach, ReachMap
from ascend_hil.text import some

DEFAULT_GENERATION = GENERATIONS[-1]
_AREAS_OF_EVERY_GENERATION = ("identity", "ipc")
# The versions of these decide which branches verl's code takes.
_DECIDING_SUBJECTS = ("transformers", "megatron-core", "megatron-bridge", "mindspeed")
_EXPORTS = "__all__"  # a wrong one fails an import
_Place = tuple[str, Part]  # with its file
_AnyCheck = TypeVar("_AnyCheck", Check, RequiredCheck)


@dataclass(frozen=True)
class Choice:
    """The checks to run, and their order. A check that the map does not know always runs."""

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
        chosen = self._among(checks)
        places = self._places_of_files({_file_of(check.id) for check in checks if check.level == LEVELS[0]})
        below_full = {launch_group(check) for check in chosen if check.level != LEVELS[-1]}
        return sorted(chosen, key=lambda it: (launch_group(it) not in below_full, places[_file_of(it.id)]))

    def seconds(self, checks: Sequence[RequiredCheck], traced: Mapping[str, float]) -> float:
        """An estimate. Checks that share a launch have the same time in the map, which counts once in a generation."""
        launches = {(check.generation, traced.get(name_of(check.id), 0.0)) for check in self._among(checks)}
        return sum(seconds for _, seconds in launches)

    def _among(self, checks: Sequence[_AnyCheck]) -> list[_AnyCheck]:
        in_default_generation = {name_of(check.id) for check in checks if check.generation == DEFAULT_GENERATION}
        return [check for check in checks if self._wants(check, name_of(check.id) in in_default_generation)]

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
        return check.area not in _AREAS_OF_EVERY_GENERATION and self._edits_of(failed) <= self._edits_of(check.id)

    def _edits_of(self, check_id: str) -> set[int]:
        name = name_of(check_id)
        is_known = name in self.scores
        return {number for number, checks in enumerate(self.by_edit) if name in checks or not is_known}

    def _wants(self, check: Check | RequiredCheck, has_default_generation: bool) -> bool:
        if self.only is not None:
            return check.id in self.only
        name = name_of(check.id)
        if not self.needed or name in self.left_out or (self.needing and self.needing not in check.needs.optional):
            return False
        differs = name in self.in_every_generation or (self.names_a_chip and name not in self.scores)
        if differs or check.area in _AREAS_OF_EVERY_GENERATION:
            return True
        return check.generation == DEFAULT_GENERATION or not has_default_generation


def choose(change: Change, reach: ReachMap, subjects: Sequence[Subject], edited: Collection[str] = ()) -> Choice:
    """`subjects` are the installed ones. `edited` are the files of checks that have changed since they were traced."""
    edits = list(change.edits())
    if not edits and not change.data:
        return Choice(needed=False)
    stale = reach.subjects != identity_of(change.old, subjects)
    dependents = _Dependents(reach, change.new, stale)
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
    """A digest of verl's code, and the versions of the other subjects that decide which functions a check runs."""
    code = hashlib.sha256()
    for file in sorted(file for file in files if file.endswith(".py")):
        code.update(file.encode() + files[file].replace(b"\r\n", b"\n"))
    others = {each.name: each.commit or each.version or "" for each in subjects if each.name in _DECIDING_SUBJECTS}
    return {MAPPED_SUBJECT: code.hexdigest()[:16], **others}


class _Dependents:
    """The checks that an edit can affect: by the map where it holds, and otherwise by the names that code uses.

    Two functions may share a name, so names can select too many checks. `stale` says that the map was traced with
    other code than the change starts from.
    """

    def __init__(self, reach: ReachMap, files: Files, stale: bool) -> None:
        self._map = reach
        self._files = {file: source for file, source in files.items() if file.endswith(".py")}
        self._stale = stale
        self._loaders: dict[str, Checks] = {}

    def of(self, edit: Edit) -> Checks:
        if edit.part.name == _EXPORTS or not self.loaders(edit.file):
            return frozenset()
        checks = self._following((edit.file, edit.part))
        if edit.part.kind is Kind.VALUE and edit.old:  # a check may use it directly, which no trace shows
            return checks | _union(self._traced(edit.file).callers.values()) or self.loaders(edit.file)
        return checks

    def importers(self, file: str) -> Checks:
        return self._traced(file).importers or self.loaders(file)

    def loaders(self, file: str) -> Checks:
        if file in self._map.files:
            return self._map.files[file].loaders
        if file not in self._loaders:
            self._loaders[file] = frozenset()  # imports have cycles
            self._loaders[file] = _union(map(self._executing, self._new_imports_of(module_of(file))))
        return self._loaders[file]

    def _following(self, start: _Place) -> Checks:
        checks: set[str] = set()
        seen, waiting = {start}, [start]
        while waiting:
            file, part = waiting.pop()
            checks |= self._direct(file, part)
            unseen = set(self._indirect(file, part)) - seen
            seen |= unseen
            waiting += unseen
        return frozenset(checks)

    def _direct(self, file: str, part: Part) -> Checks:
        callers = self._traced(file).callers
        if part.kind is Kind.EFFECT:
            return self.loaders(file)
        if part.kind is not Kind.FUNCTION:
            return _union(checks for name, checks in callers.items() if name.startswith(f"{part.name}."))
        traced = callers.get(part.key, frozenset())
        return traced | self._since_the_trace(file, part) if self._stale else traced

    def _since_the_trace(self, file: str, function: Part) -> Checks:
        """A caller that has changed may call it now. If it never ran, any of its callers may take a new branch."""
        callers = self._traced(file).callers
        users = (it for it in self._users(file, function) if function.key not in callers or self._differs_from_map(*it))
        checks = _union(self._traced(other).callers.get(user.key, frozenset()) for other, user in users)
        # Many classes share a method's name, and a check that has an instance of this one runs code of its file.
        return checks & _union(callers.values()) if "." in function.name else checks

    def _indirect(self, file: str, part: Part) -> Iterable[_Place]:
        """The parts whose checks count too."""
        if part.kind is Kind.EFFECT or part.name == _EXPORTS:
            return ()
        if part.kind is Kind.FUNCTION and self._was_traced(file, part):
            is_called_by_name = self._stale and "." not in part.name
            return [it for it in self._users(file, part) if not self._was_traced(*it)] if is_called_by_name else ()
        if owner := part.name.rpartition(".")[0]:  # only those who have its class can call a method
            return [(file, each) for each in self._outline(file).values() if each.name == owner]
        return self._users(file, part)

    def _users(self, file: str, part: Part) -> Iterator[_Place]:
        *owners, word = part.name.split(".")
        word = owners[-1] if owners and word.startswith("__") and word.endswith("__") else word
        for other, user in self._parts_in_files_with(word):
            by_import = (
                f"{module_of(file)}.{word}" in user.modules if part.kind is Kind.IMPORT else word in user.members
            )
            if (by_import or (other == file and word in user.names)) and self.loaders(other):
                yield other, user

    def _new_imports_of(self, module: str) -> Iterator[_Place]:
        for file, part in self._parts_in_files_with(module.rpartition(".")[2]):
            if any(f"{name}.".startswith(f"{module}.") for name in part.modules) and self._differs_from_map(file, part):
                yield file, part

    def _executing(self, place: _Place) -> Checks:
        loaders = self.loaders(place[0])
        return loaders if not loaders or place[1].kind is Kind.IMPORT else self._following(place)

    def _was_traced(self, file: str, part: Part) -> bool:
        return part.key in self._traced(file).digests

    def _differs_from_map(self, file: str, part: Part) -> bool:
        return self._traced(file).digests.get(part.key) != part.digest

    def _parts_in_files_with(self, word: str) -> Iterator[_Place]:
        """Reading every file's outline would take seconds."""
        whole = re.compile(rb"\b%b\b" % re.escape(word.encode()))
        files = (file for file, source in self._files.items() if word.encode() in source and whole.search(source))
        return ((file, part) for file in files for part in self._outline(file).values())

    def _outline(self, file: str) -> Outline:
        return outline_of(file, self._files.get(file, b""))

    def _traced(self, file: str) -> FileReach:
        return self._map.files.get(file, FileReach())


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


def _union(groups: Iterable[Checks]) -> Checks:
    return frozenset().union(*groups)


def _file_of(check_id: str) -> str:
    return check_id.partition("::")[0]
