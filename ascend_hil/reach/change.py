"""What differs between two versions of a subject's files."""

import ast
import difflib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ascend_hil.reach.outline import Kind, Part, outline_of
from ascend_hil.reach.tracing import Line, is_docstring

Files = Mapping[str, bytes]  # by path, as in verl/utils/device.py
_REORDERED = Part(Kind.EFFECT, "order", "")


@dataclass(frozen=True)
class Edit:
    """Of one part. `old` is None for a new part, and `new` for a deleted one."""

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

    @property
    def code(self) -> list[str]:
        """The Python files that differ."""
        return [file for file in self._differing() if file.endswith(".py")]

    @property
    def data(self) -> list[str]:
        """The other files that differ in more than line ends, or a config's comments."""
        others = (file for file in self._differing() if not file.endswith(".py"))
        return [file for file in others if _content(file, self.old) != _content(file, self.new)]

    def edits(self) -> Iterator[Edit]:
        for file in self.code:
            old, new = (outline_of(file, side.get(file, b"")) for side in (self.old, self.new))
            for key in old | new:
                if key not in old or key not in new or old[key].digest != new[key].digest:
                    yield Edit(file, old.get(key), new.get(key))
            kept = [key for key in old if key in new and old[key].kind is not Kind.FUNCTION]
            if kept != [key for key in new if key in kept]:  # some imports patch those that follow
                yield Edit(file, _REORDERED, _REORDERED)

    def statements(self) -> set[Line]:
        """The first line of each new statement, and of each whose own text has changed."""
        edited = {edit.file for edit in self.edits() if edit.new}
        return {(file, line) for file in edited for line in _new_statements(self.old.get(file, b""), self.new[file])}

    def _differing(self) -> list[str]:
        return sorted(file for file in {*self.old, *self.new} if self.old.get(file) != self.new.get(file))


def _content(file: str, files: Files) -> list[bytes] | None:
    if file not in files:
        return None
    return [line for line in files[file].splitlines() if not (file.endswith(".yaml") and re.match(rb"\s*(#|$)", line))]


def _new_statements(old: bytes, new: bytes) -> Iterator[int]:
    before, after = _statements(old), _statements(new)
    matcher = difflib.SequenceMatcher(None, [text for _, text in before], [text for _, text in after], autojunk=False)
    for tag, _, _, start, end in matcher.get_opcodes():
        if tag != "equal":
            yield from (line for line, _ in after[start:end])


def _statements(source: bytes) -> list[tuple[int, str]]:
    """A compound statement counts with its first line only."""
    try:
        nodes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.stmt) and not is_docstring(node)]
    except SyntaxError:
        return []
    return sorted((node.lineno, _own_text(node)) for node in nodes if getattr(node, "module", "") != "__future__")


def _own_text(statement: ast.stmt) -> str:
    fields = (value for name, value in ast.iter_fields(statement) if name not in _BLOCKS)
    parts = (each for value in fields for each in (value if isinstance(value, list) else [value]))
    return " ".join(
        [type(statement).__name__, *(ast.dump(it) if isinstance(it, ast.AST) else repr(it) for it in parts)]
    )


_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")
