"""The checks that an edit can affect: by the map where it holds, and by the names that code uses where it does not.

Names err on the side of more checks, since two functions may share one.
"""

import re
from collections.abc import Iterable, Iterator

from ascend_hil.review.reach.change import Edit, Files
from ascend_hil.review.reach.map import Checks, FileReach, ReachMap
from ascend_hil.review.reach.outline import Kind, Outline, Part, module_of, outline_of

Place = tuple[str, Part]  # with its file
_EXPORTS = "__all__"  # a wrong one fails an import


class Dependents:
    """`stale` says that the map was traced with other code than the change starts from."""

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

    def _following(self, start: Place) -> Checks:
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

    def _indirect(self, file: str, part: Part) -> Iterable[Place]:
        """The parts whose checks count too."""
        if part.kind is Kind.EFFECT or part.name == _EXPORTS:
            return ()
        if part.kind is Kind.FUNCTION and self._was_traced(file, part):
            is_called_by_name = self._stale and "." not in part.name
            return [it for it in self._users(file, part) if not self._was_traced(*it)] if is_called_by_name else ()
        if owner := part.name.rpartition(".")[0]:  # only those who have its class can call a method
            return [(file, each) for each in self._outline(file).values() if each.name == owner]
        return self._users(file, part)

    def _users(self, file: str, part: Part) -> Iterator[Place]:
        *owners, word = part.name.split(".")
        word = owners[-1] if owners and word.startswith("__") and word.endswith("__") else word
        for other, user in self._parts_in_files_with(word):
            from_afar = (
                f"{module_of(file)}.{word}" in user.modules if part.kind is Kind.IMPORT else word in user.members
            )
            if (from_afar or (other == file and word in user.names)) and self.loaders(other):
                yield other, user

    def _new_imports_of(self, module: str) -> Iterator[Place]:
        for file, part in self._parts_in_files_with(module.rpartition(".")[2]):
            if any(f"{name}.".startswith(f"{module}.") for name in part.modules) and self._differs_from_map(file, part):
                yield file, part

    def _executing(self, place: Place) -> Checks:
        loaders = self.loaders(place[0])
        return loaders if not loaders or place[1].kind is Kind.IMPORT else self._following(place)

    def _was_traced(self, file: str, part: Part) -> bool:
        return part.key in self._traced(file).digests

    def _differs_from_map(self, file: str, part: Part) -> bool:
        return self._traced(file).digests.get(part.key) != part.digest

    def _parts_in_files_with(self, word: str) -> Iterator[Place]:
        """Reading every file's outline would take seconds."""
        whole = re.compile(rb"\b%b\b" % re.escape(word.encode()))
        files = (file for file, source in self._files.items() if word.encode() in source and whole.search(source))
        return ((file, part) for file in files for part in self._outline(file).values())

    def _outline(self, file: str) -> Outline:
        return outline_of(file, self._files.get(file, b""))

    def _traced(self, file: str) -> FileReach:
        return self._map.files.get(file, FileReach())


def _union(groups: Iterable[Checks]) -> Checks:
    return frozenset().union(*groups)
