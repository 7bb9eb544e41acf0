"""What differs between two versions of a subject's files."""

import contextlib
import functools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ascend_hil.review.outline import Kind, Part, outline_of
from ascend_hil.review.statements import compiles, difference

Files = Mapping[str, bytes]  # by path, as in verl/utils/device.py
_REORDERED = Part(Kind.EFFECT, "order", "")
_PACKAGE_HEADER = re.compile(rb"\s*#\s*@package")  # a comment that Hydra reads


@dataclass(frozen=True)
class Edit:
    """A change to one part of a file. `old` is None for a new part, and `new` for a deleted one."""

    file: str
    old: Part | None
    new: Part | None

    @property
    def part(self) -> Part:
        part = self.new or self.old
        assert part
        return part

    @property
    def runs_on_import(self) -> bool:
        return not (self.old and self.new and self.new.kind is Kind.FUNCTION and self.old.header == self.new.header)

    @property
    def names_a_chip(self) -> bool:
        return any(part and part.names_a_chip for part in (self.old, self.new))


@dataclass(frozen=True)
class Change:
    old: Files
    new: Files

    @functools.cached_property
    def code(self) -> list[str]:
        """The Python files that differ in more than comments, docstrings and layout."""
        return [file for file in self._differing() if file.endswith(".py") and not self._has_same_code(file)]

    @functools.cached_property
    def data(self) -> list[str]:
        """The other files that differ in more than line ends, or a config's comments."""
        others = (file for file in self._differing() if not file.endswith(".py"))
        return [file for file in others if _content(file, self.old) != _content(file, self.new)]

    @property
    def prose(self) -> list[str]:
        """The remaining files that differ."""
        return sorted({*self._differing()} - {*self.code, *self.data})

    def edits(self) -> Iterator[Edit]:
        for file in self.code:
            old, new = (outline_of(file, side.get(file, b"")) for side in (self.old, self.new))
            changed = [
                key for key in old | new if key not in old or key not in new or old[key].digest != new[key].digest
            ]
            yield from (Edit(file, old.get(key), new.get(key)) for key in changed)
            # Some imports patch those that follow, and a decorator must be defined before it is used.
            if not changed or [key for key in old if key in new] != [key for key in new if key in old]:
                yield Edit(file, _REORDERED, _REORDERED)

    def _differing(self) -> list[str]:
        return sorted(file for file in {*self.old, *self.new} if self.old.get(file) != self.new.get(file))

    def _has_same_code(self, file: str) -> bool:
        if not all(file in side and compiles(side[file]) for side in (self.old, self.new)):
            return False
        found = difference(self.old[file], self.new[file])
        return not (found.added or found.removed)


def _content(file: str, files: Files) -> list[object] | None:
    if file not in files:
        return None
    lines = files[file].splitlines()
    if file.endswith((".yaml", ".yml")):
        import yaml  # it comes with verl and with slime

        with contextlib.suppress(yaml.YAMLError):
            events = [(repr(each), getattr(each, "implicit", None)) for each in yaml.parse(files[file])]
            return [*filter(_PACKAGE_HEADER.match, lines), *events]
    return [*lines]
