"""Line coverage of a copy of a subject, across all processes and threads, at almost no cost.

The source stays as it is. Python loads it from cached bytecode in which each statement first marks its line.
"""

import ast
import bisect
import contextlib
import importlib.util
import itertools
import json
import marshal
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ascend_hil.files import write_whole
from ascend_hil.record.model import Check
from ascend_hil.review import probe
from ascend_hil.review.statements import UNPARSABLE, Function, is_docstring

Line = tuple[str, int]
LOADED = 0  # in place of a line: the module's import began, or the file was opened
BEFORE_CHECKS = ""  # in place of a check's id: what ran before the first check
_UNCHECKED = (1).to_bytes(4, "little")  # PEP 552: use this bytecode, whatever the source's date
_MARKS = ".ascend-hil-marks"


@dataclass(frozen=True)
class Traced:
    check: Check  # its duration is at least that of each check that started a launch for it
    lines: set[Line]


class Tracer:
    """Instruments `files`, which are relative to `folder`. One that is not Python needs its package's __init__.py."""

    def __init__(self, folder: Path, files: Iterable[str]) -> None:
        folder = folder.resolve()
        self.marks = folder / _MARKS
        self._files = sorted(files)
        sizes = (len((folder / file).read_bytes().splitlines()) if file.endswith(".py") else 0 for file in self._files)
        self._offsets = [0, *itertools.accumulate(size + 1 for size in sizes)]
        offsets = dict(zip(self._files, self._offsets, strict=False))
        data = {str(folder / file): offset for file, offset in offsets.items() if not file.endswith(".py")}
        calls = f"__import__({probe.__name__!r}, fromlist=['attach'])"
        attach = f"{calls}.attach({str(self.marks)!r}, {self._offsets[-1]})"
        for file in (file for file in self._files if file.endswith(".py")):
            prelude = f"{attach}; {probe.MARK}({offsets[file]})"
            if data and file.partition("/")[2] == "__init__.py":
                prelude += f"; {calls}.watch({data!r})"
            with contextlib.suppress(*UNPARSABLE):  # its import will say so
                _write_bytecode(folder / file, offsets[file], prelude, attach)

    def lines(self, indexes: Iterable[int]) -> set[Line]:
        places = ((index, bisect.bisect(self._offsets, index) - 1) for index in indexes)
        return {(self._files[place], index - self._offsets[place]) for index, place in places}

    def reached(self) -> set[Line]:
        """The first line of each statement that has run outside xdist's workers."""
        return self.lines(_take_marks(self.marks))


def traces_of(checks: Sequence[Check], tracer: Tracer) -> list[Traced]:
    """The lines that each check ran, including those of a launch that it shares with an earlier check."""
    files = tracer.marks.parent.glob(f"{tracer.marks.name}*.jsonl")
    notes = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    by_id = {check_id: (launches, tracer.lines(marks)) for check_id, launches, marks in notes}
    _, at_start = by_id.get(BEFORE_CHECKS, ((), set()))
    in_servers = tracer.reached()  # under xdist. Ranks inherit these marks, and mocked cases do not
    starters: dict[str, Traced] = {}  # by the key of the shared launch
    traced: list[Traced] = []
    for check in sorted((check for check in checks if check.id in by_id), key=lambda check: check.started or 0):
        launches, lines = by_id[check.id]
        served_by = [starters[key] for key in launches if key in starters]
        seconds = max([check.duration, *(each.check.duration for each in served_by)])
        lines = lines.union(*(each.lines for each in served_by), at_start if lines else ())
        if check.needs.mocked:
            lines |= at_start | in_servers
        traced.append(Traced(replace(check, duration=seconds), lines))
        starters = dict.fromkeys(launches, traced[-1]) | starters
    return traced


def save_marks(marks: Path, check_id: str, shared_launches: Sequence[str]) -> None:
    """Moves this worker's marks to its notes, where `traces_of` reads them."""
    with Path(f"{probe.own_marks(marks)}.jsonl").open("a") as notes:
        print(json.dumps([check_id, shared_launches, _take_marks(marks)]), file=notes)


def _take_marks(marks: Path) -> list[int]:
    """Reads this worker's marks, and clears them."""
    if not (path := Path(probe.own_marks(marks))).exists():
        return []
    with path.open("r+b") as file:
        content = file.read()
        file.seek(0)
        file.write(bytes(len(content)))
    return [match.start() for match in re.finditer(b"\1", content)]


def _write_bytecode(path: Path, offset: int, prelude: str, attach: str) -> None:
    source = path.read_bytes()
    module = ast.parse(source)
    start = next((place for place, each in enumerate(module.body) if not _must_lead(each)), len(module.body))
    leading, module.body = module.body[:start], module.body[start:]
    for node in list(ast.walk(module)):
        for name, block in ast.iter_fields(node):
            if isinstance(block, list) and block and isinstance(block[0], ast.stmt):
                setattr(node, name, [each for statement in block for each in _marked(statement, offset)])
        if isinstance(node, Function):  # Ray may send it to a process that has imported none of its package
            [guard] = ast.parse(f"try: {probe.MARK}\nexcept NameError: {attach}").body
            node.body.insert(1 if is_docstring(node.body[0]) else 0, guard)
    module.body[:0] = [*leading, *ast.parse(prelude).body]
    code = compile(ast.fix_missing_locations(module), path, "exec", dont_inherit=True)
    cached = Path(importlib.util.cache_from_source(path))
    cached.parent.mkdir(parents=True, exist_ok=True)
    header = importlib.util.MAGIC_NUMBER + _UNCHECKED + importlib.util.source_hash(source)
    write_whole(cached, header + marshal.dumps(code))


def _must_lead(statement: ast.stmt) -> bool:
    return is_docstring(statement) or (isinstance(statement, ast.ImportFrom) and statement.module == "__future__")


def _marked(statement: ast.stmt, offset: int) -> list[ast.stmt]:
    if any(inner.lineno == statement.lineno for inner in getattr(statement, "body", ())):
        return [statement]  # in `def f(): return 1`, the line has run only when the body has
    call = ast.Call(ast.Name(probe.MARK, ast.Load()), [ast.Constant(offset + statement.lineno)], [])
    mark = ast.copy_location(ast.Expr(call), statement)
    return [statement, mark] if is_docstring(statement) else [mark, statement]
