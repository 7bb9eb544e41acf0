"""Line coverage of a copy of a subject, across all processes and threads, at almost no cost.

The source stays as it is. Python loads it from cached bytecode in which each statement first marks its line.
"""

import ast
import bisect
import contextlib
import importlib.util
import marshal
import re
from collections.abc import Iterable
from pathlib import Path

from ascend_hil.files import write_whole
from ascend_hil.reach import probe

Line = tuple[str, int]
_UNCHECKED = (1).to_bytes(4, "little")  # PEP 552: use this bytecode, whatever the source's date
_MARKS = ".ascend-hil-marks"


class Tracer:
    """Instruments `files`, which are relative to `folder`."""

    def __init__(self, folder: Path, files: Iterable[str]) -> None:
        self.marks = folder / _MARKS
        self._files = sorted(files)
        self._offsets = [0]
        for file in self._files:
            source = (folder / file).read_bytes()
            with contextlib.suppress(SyntaxError):  # its import will say so
                _write_bytecode(folder / file, source, self._offsets[-1], self.marks)
            self._offsets.append(self._offsets[-1] + len(source.splitlines()) + 1)
        self.marks.write_bytes(bytes(self._offsets[-1] + 1))

    def lines(self, indexes: Iterable[int]) -> set[Line]:
        places = ((index, bisect.bisect(self._offsets, index) - 1) for index in indexes)
        return {(self._files[place], index - self._offsets[place]) for index, place in places}

    def reached(self) -> set[Line]:
        """The first line of each statement that has run."""
        return self.lines(take_marks(self.marks))


def take_marks(path: Path) -> list[int]:
    """Reads the marks, and clears them."""
    with path.open("r+b") as file:
        marks = file.read()
        file.seek(0)
        file.write(bytes(len(marks)))
    return [match.start() for match in re.finditer(b"\1", marks)]


def is_docstring(statement: ast.AST) -> bool:
    value = statement.value if isinstance(statement, ast.Expr) else None
    return isinstance(value, ast.Constant) and isinstance(value.value, str)


def _write_bytecode(path: Path, source: bytes, offset: int, marks: Path) -> None:
    module = ast.parse(source)
    start = next((place for place, each in enumerate(module.body) if not _must_lead(each)), len(module.body))
    leading, module.body = module.body[:start], module.body[start:]
    for node in list(ast.walk(module)):
        for name, block in ast.iter_fields(node):
            if isinstance(block, list) and block and isinstance(block[0], ast.stmt):
                setattr(node, name, [each for statement in block for each in _marked(statement, offset)])
    attach = f"__import__({probe.__name__!r}, fromlist=['attach']).attach({str(marks)!r}); {probe.MARK}({offset})"
    module.body[:0] = [*leading, *ast.parse(attach).body]  # line 0 stands for the import itself
    code = compile(ast.fix_missing_locations(module), path, "exec", dont_inherit=True)
    cached = Path(importlib.util.cache_from_source(path))
    cached.parent.mkdir(parents=True, exist_ok=True)
    header = importlib.util.MAGIC_NUMBER + _UNCHECKED + importlib.util.source_hash(source)
    write_whole(cached, header + marshal.dumps(code))


def _must_lead(statement: ast.stmt) -> bool:
    return is_docstring(statement) or (isinstance(statement, ast.ImportFrom) and statement.module == "__future__")


def _marked(statement: ast.stmt, offset: int) -> list[ast.stmt]:
    call = ast.Call(ast.Name(probe.MARK, ast.Load()), [ast.Constant(offset + statement.lineno)], [])
    mark = ast.copy_location(ast.Expr(call), statement)
    return [statement, mark] if is_docstring(statement) else [mark, statement]
