"""Small mechanical changes to the upstream statements that the checks run: an operator, a constant or a call.

mutants.toml names the files, and gives the reason for each mutant that survives.
"""

import ast
import copy
import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ascend_hil.errors import HilError
from ascend_hil.files import read_own_toml
from ascend_hil.review.statements import Function, is_docstring
from tools.copies import copy_with, installed_file, why_not_covered
from tools.faults.trials import FaultTrial, TrialOutcome
from tools.reach import trace

_OPPOSITES: dict[type[ast.AST], type[ast.AST]] = {
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.Lt: ast.LtE,
    ast.LtE: ast.Lt,
    ast.Gt: ast.GtE,
    ast.GtE: ast.Gt,
    ast.Is: ast.IsNot,
    ast.IsNot: ast.Is,
    ast.In: ast.NotIn,
    ast.NotIn: ast.In,
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Div,
    ast.Div: ast.Mult,
    ast.FloorDiv: ast.Mult,
    ast.And: ast.Or,
    ast.Or: ast.And,
}
_LOGGING = ("log", "print", "warn", "nvtx")  # calls that change no result


@dataclass(frozen=True)
class Mutant:
    file: str
    lines: range  # of the statement that holds the change
    start: tuple[int, int]  # line and byte
    end: tuple[int, int]
    new: str

    @property
    def name(self) -> str:
        return f"{self.file}:{self.start[0]}:{self.start[1]}-{self.end[1]}"

    def old(self, source: str) -> str:
        return source.encode()[_offset(source, self.start) : _offset(source, self.end)].decode()

    def applied_to(self, source: str) -> str:
        raw = source.encode()
        return (raw[: _offset(source, self.start)] + self.new.encode() + raw[_offset(source, self.end) :]).decode()


def load_areas() -> dict[str, Any]:
    return read_own_toml(Path(__file__).with_name("mutants.toml"))


def trials(names: Sequence[str], count: int, seed: int, jobs: int) -> list[FaultTrial]:
    """`count` mutants for each area. This runs the area's checks once, to see which statements each one reaches."""
    areas = load_areas()
    if unknown := sorted(set(names) - areas.keys()):
        raise HilError(f"there is no area {unknown[0]} to mutate", f"Choose from {', '.join(areas)}.")
    with ThreadPoolExecutor(jobs) as pool:
        by_area = pool.map(lambda name: _trials_of(name, areas[name], count, seed), names or areas)
        return [trial for some in by_area for trial in some]


def outcome_if_missed(reason: str) -> TrialOutcome:
    for outcome in (TrialOutcome.NO_EFFECT, TrialOutcome.KNOWN_GAP):
        if reason.startswith(f"{outcome}: "):
            return outcome
    return TrialOutcome.MISSED


def _trials_of(area: str, entry: dict[str, Any], count: int, seed: int) -> list[FaultTrial]:
    files = {}
    for file, scopes in entry["files"].items():
        if reason := why_not_covered(file):
            print(f"{file}: not covered, as {reason}", flush=True)
        else:
            files[file] = scopes
    traces = sorted(trace(list(files), ["-m", entry["markers"]]), key=lambda each: each.check.duration)
    lines_run = defaultdict(set)
    for file, line in set().union(*(each.lines for each in traces)):
        lines_run[file].add(line)
    mutants: list[Mutant] = []
    for file, scopes in files.items():
        everything = statements(installed_file(file).read_text(), scopes)
        reached = [statement for statement in everything if not lines_run[file].isdisjoint(own_lines(statement))]
        print(f"{file}: {len(reached)} of {len(everything)} statements run", flush=True)
        mutants += [mutant for statement in reached for mutant in mutants_of(file, statement)]
    # By hash and not by shuffle, so that reaching more lines keeps the rest of the sample.
    mutants.sort(key=lambda mutant: hashlib.sha256(f"{seed} {mutant.name}".encode()).digest())
    chosen = []
    for mutant in mutants[:count]:
        checks = [each.check.id for each in traces if any((mutant.file, line) in each.lines for line in mutant.lines)]
        chosen.append(_trial(mutant, area, checks, entry.get("survivors", {}).get(mutant.name, "")))
    return chosen


def _trial(mutant: Mutant, area: str, checks: Sequence[str], reason: str) -> FaultTrial:
    source = installed_file(mutant.file).read_text()
    return FaultTrial(
        f"{mutant.name} `{' '.join(mutant.old(source).split())[:90]}` -> `{mutant.new[:90]}`",
        area,
        lambda folder: copy_with({mutant.file: mutant.applied_to(source)}, folder),
        [["--deadline-scale=0.25", *checks]],
        if_missed=outcome_if_missed(reason),
        note=reason.partition(": ")[2],
    )


def statements(source: str, scopes: Collection[str]) -> list[ast.stmt]:
    """Those within the named classes and functions, or within any function if none is named."""
    tree = ast.parse(source)
    named = [node for node in ast.walk(tree) if getattr(node, "name", None) in scopes] if scopes else [tree]
    functions = [node for scope in named for node in ast.walk(scope) if isinstance(node, Function)]
    found = {node for function in functions for node in ast.walk(function) if isinstance(node, ast.stmt)}
    running = [node for node in found if not (isinstance(node, Function) or is_docstring(node))]
    return sorted(running, key=lambda node: (node.lineno, node.col_offset))


def own_lines(statement: ast.stmt) -> range:
    """Its lines, without those of the statements that it holds."""
    body = getattr(statement, "body", None)
    last = body[0].lineno - 1 if body else statement.end_lineno
    return range(statement.lineno, max(statement.lineno, last or 0) + 1)


def mutants_of(file: str, statement: ast.stmt) -> Iterator[Mutant]:
    if isinstance(statement, ast.Assert | ast.Raise) or _only_logs(statement):
        return
    for node in _own_nodes(statement):
        if (new := _changed(node)) is not None:
            assert node.end_lineno is not None and node.end_col_offset is not None
            start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
            yield Mutant(file, own_lines(statement), start, end, new)


def _own_nodes(node: ast.AST) -> Iterator[ast.stmt | ast.expr]:
    if isinstance(node, ast.stmt | ast.expr):
        yield node
    for child in ast.iter_child_nodes(node):
        annotation = child is getattr(node, "annotation", None)
        if not (annotation or isinstance(child, ast.stmt | ast.JoinedStr)):
            yield from _own_nodes(child)


def _changed(node: ast.AST) -> str | None:
    changed = copy.copy(node)
    match changed:
        case ast.Expr(value=ast.Call() | ast.Await()) | ast.AugAssign():
            return "pass"
        case ast.Constant(value=bool(value)):
            return str(not value)
        case ast.Constant(value=int(value) | float(value)):
            return str(value + 1)
        case ast.UnaryOp(op=ast.Not() | ast.USub(), operand=operand):
            return f"({ast.unparse(operand)})"
        case ast.Compare(ops=[operator]) if type(operator) in _OPPOSITES:
            changed.ops = [_OPPOSITES[type(operator)]()]  # type: ignore[list-item]
        case ast.BinOp(op=operator) | ast.BoolOp(op=operator) if type(operator) in _OPPOSITES:
            changed.op = _OPPOSITES[type(operator)]()  # type: ignore[assignment]
        case _:
            return None
    return f"({ast.unparse(changed)})"


def _only_logs(statement: ast.stmt) -> bool:
    call = statement.value if isinstance(statement, ast.Expr) else None
    return isinstance(call, ast.Call) and ast.unparse(call.func).startswith(_LOGGING)


def _offset(source: str, place: tuple[int, int]) -> int:
    return sum(map(len, source.encode().splitlines(keepends=True)[: place[0] - 1])) + place[1]
