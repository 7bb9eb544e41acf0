"""What must have run before a changed file counts as judged, and whether it did.

`demands_of` finds the lines that a check must run, and `requirement_for` compares them with the lines that ran.
An import of the module is never enough.
"""

import ast
import builtins
import re
import symtable
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ascend_hil.record.compare import blames_the_subject
from ascend_hil.record.model import Check, Outcome
from ascend_hil.record.question import Requirement
from ascend_hil.review.change import Change
from ascend_hil.review.outline import module_of
from ascend_hil.review.own_checks import import_check_id
from ascend_hil.review.statements import Function, Scope, Statement, compiles, difference, statements_of
from ascend_hil.review.tracing import LOADED, Line
from ascend_hil.review.usage import Located, Usage
from ascend_hil.text import some

_MOST_LINES = 6
_Use = tuple[str, str]  # the function or class, and a name that it uses
_TARGET = re.compile(rb"""_target_: *["']?([\w.]+)""")  # a class that Hydra imports
_DELETED = "it is deleted, and no check can show that nothing needs it"


@dataclass(frozen=True)
class _Demand:
    """For one statement, or for a whole file that is not Python. A check must run one of the `lines`."""

    line: int
    lines: frozenset[Line]


@dataclass
class FileDemands:
    modules: list[str] = field(default_factory=list)  # that must import
    changed: list[_Demand] = field(default_factory=list)  # in the working tree
    stale_uses: set[Line] = field(default_factory=set)  # each uses what was removed from this file, so it must run
    removed: set[int] = field(default_factory=set)  # lines that some check must have run on the base
    why_not: str = ""

    def lines(self) -> set[Line]:
        return self.stale_uses.union(*(demand.lines for demand in self.changed))


class LineCoverage:
    """Which checks ran each line, of those whose result says something about what they ran."""

    def __init__(
        self,
        checks: Sequence[Check],
        lines: Mapping[str, set[Line]],
        broken: Collection[str] = (),
        complete: bool = True,
    ) -> None:
        """It is not `complete` if checks were left out after a breakage. It then reports no line as missed."""
        self._complete = complete
        self.judging_checks = [check for check in checks if check.id in broken or _compared_something(check)]
        self._by_line: dict[Line, set[str]] = defaultdict(set)
        for check in self.judging_checks:
            for line in lines.get(check.id, ()):
                self._by_line[line].add(check.id)

    def of(self, lines: Iterable[Line]) -> set[str]:
        return {check_id for line in lines for check_id in self._by_line.get(line, ())}

    def misses(self, lines: Iterable[Line]) -> bool:
        return self._complete and not self.of(lines)

    def unreached(self, demands: FileDemands) -> list[int]:
        return sorted({demand.line for demand in demands.changed if self.misses(demand.lines)})


def demands_of(change: Change, package: str) -> dict[str, FileDemands]:
    """By file, for each file of the package that differs in more than comments and layout."""
    usage, demands = Usage(change.new), {}
    for file in (file for file in (*change.code, *change.data) if file.startswith(f"{package}/")):
        if file.endswith(".py"):
            demands[file] = _of_code(file, change, usage) if file in change.new else _of_deleted(file, change, usage)
        elif file in change.new:
            demands[file] = FileDemands(changed=[_Demand(LOADED, frozenset({(file, LOADED)}))])
        else:
            demands[file] = FileDemands(why_not=_DELETED)
    return demands


def requirement_for(
    file: str, demands: FileDemands, coverage: LineCoverage, expected: Iterable[str], never_run: Collection[int]
) -> Requirement:
    """The map says that `expected` run the change. `never_run` are removed lines that no check ran on the base."""
    judged_by = (*map(import_check_id, demands.modules), *sorted({*coverage.of(demands.lines()), *expected}))
    return Requirement(file, judged_by, "; ".join(_reasons(demands, coverage, never_run)))


def _reasons(demands: FileDemands, coverage: LineCoverage, never_run: Collection[int]) -> Iterator[str]:
    if demands.why_not:
        yield demands.why_not
    if (unreached := coverage.unreached(demands)) == [LOADED]:
        yield "no check read it"
    elif unreached:
        yield f"no check reached the change at {_numbered(unreached)}"
    if never_run:
        yield f"no check ran what is removed, at {_numbered(sorted(never_run))} of the base"
    if places := [f"{file}:{line}" for file, line in sorted(demands.stale_uses) if coverage.misses([(file, line)])]:
        yield f"no check reached {', '.join(some(places, 2))}, which may still use what is removed"


def _numbered(lines: Sequence[int]) -> str:
    return f"{'line' if len(lines) == 1 else 'lines'} {', '.join(some([str(line) for line in lines], _MOST_LINES))}"


def _compared_something(check: Check) -> bool:
    """A check that raises, as it does on the base, never gets to compare the results of what it ran."""
    if check.outcome is Outcome.PASSED:
        return True
    return blames_the_subject(check) and (bool(check.raised.findings) if check.raised else bool(check.breaches))


def _of_code(file: str, change: Change, usage: Usage) -> FileDemands:
    old, new = change.old.get(file, b""), change.new[file]
    if not compiles(new):
        return FileDemands([module_of(file)], why_not="it is not valid Python")
    found = difference(old, new)
    demands = FileDemands([module_of(file)], removed={statement.line for statement in found.removed})
    before = {text for each in statements_of(old) if each.scope is Scope.MODULE for text in _imports(each).values()}
    for statement in found.added:
        needs = [*_needs(file, statement, usage, before), *_use_of_its_class(file, statement, new, usage)]
        demands.changed += [_Demand(statement.line, frozenset(it)) for it in needs]
    removed = {(scope, name) for scope, _, name in _definitions(old) - _definitions(new)}
    for scope, name in sorted(removed, key=str):
        _add_stale_uses(demands, usage.users(file, name, scope))
    unexported = _exports(old) - _exports(new)
    for name in sorted(unexported):
        _add_stale_uses(demands, usage.users_of_export(file, name))
    exporters = usage.star_importers(module_of(file))
    lost = {f"{module}.{name}" for module in exporters for name in unexported}
    lost |= {f"{module_of(file)}.{name}" for scope, name in removed if scope is Scope.MODULE}
    demands.why_not = "; ".join(_hidden_faults(file, change, lost))
    return demands


def _hidden_faults(file: str, change: Change, lost: set[str]) -> Iterator[str]:
    """Faults that no import shows, and that a check may never get to. `lost` are full names."""
    for scope, name in _newly_undefined(change.old.get(file, b""), change.new[file]):
        yield f"{scope} still uses {name}, which is no longer defined"
    for config in (each for each in change.new if each.endswith(".yaml") and lost):
        if named := lost & {name.decode() for name in _TARGET.findall(change.new[config])}:
            yield f"{config} still names {min(named)}"
    if file.endswith("/__init__.py") and (hidden := f"{file.removesuffix('/__init__.py')}.py") in change.new:
        yield f"it hides {hidden}"


def _of_deleted(file: str, change: Change, usage: Usage) -> FileDemands:
    statements = statements_of(change.old[file])
    demands = FileDemands(removed={statement.line for statement in statements})
    if not any(statement.scope is Scope.FUNCTION for statement in statements):
        demands.why_not = _DELETED
    _add_stale_uses(demands, usage.importers(module_of(file)))
    return demands


def _needs(file: str, statement: Statement, usage: Usage, old_imports: set[str]) -> Iterator[set[Line]]:
    """The statement must run. What it defines on import must also be used: a function called, a constant read."""
    node = statement.node
    if isinstance(node, ast.ImportFrom) and node.module == "__future__":  # no mark can stand before it
        yield {(file, LOADED)}
        return
    yield {(file, statement.line)}
    if isinstance(node, Function):
        yield {(file, node.body[0].lineno)}
    elif statement.scope is not Scope.FUNCTION:
        unchanged = {name for name, text in _imports(statement).items() if text in old_imports}
        for name in set(statement.names) - unchanged - {"__all__"}:  # the import check holds a module to its __all__
            yield usage.lines_that_use(file, statement, name)


def _use_of_its_class(file: str, statement: Statement, source: bytes, usage: Usage) -> Iterator[set[Line]]:
    """Other classes may have a field of the same name."""
    if statement.scope is Scope.CLASS and not isinstance(statement.node, Function):
        owner = _class_of(statement, source)
        methods = (node for node in ast.walk(owner.node) if isinstance(node, Function))
        naming = usage.lines_that_use(file, owner, owner.names[0], through_fields=False)
        yield naming | {(file, node.body[0].lineno) for node in methods}


def _class_of(member: Statement, source: bytes) -> Statement:
    classes = (it for it in statements_of(source) if it.scope is Scope.MODULE and isinstance(it.node, ast.ClassDef))
    return max((each for each in classes if each.line <= member.line), key=lambda each: each.line)


def _imports(statement: Statement) -> dict[str, str]:
    """For each name of a `from` statement, where it comes from. One more name does not change the others."""
    if not isinstance(node := statement.node, ast.ImportFrom):
        return {}
    return {alias.asname or alias.name: f"{node.level} {node.module} {ast.unparse(alias)}" for alias in node.names}


def _definitions(source: bytes) -> set[tuple[Scope, str, str]]:
    """Each name with its class, if it has one."""
    on_import = (statement for statement in statements_of(source) if statement.scope is not Scope.FUNCTION)
    owners = ((it, _class_of(it, source).names[0] if it.scope is Scope.CLASS else "") for it in on_import)
    return {(statement.scope, owner, name) for statement, owner in owners for name in statement.names}


def _exports(source: bytes) -> set[str]:
    """What `import *` takes."""
    own = [statement for statement in statements_of(source) if statement.scope is Scope.MODULE]
    if listed := [node for statement in own if "__all__" in statement.names for node in statement.own_nodes()]:
        return {node.value for node in listed if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    return {name for statement in own for name in statement.names if not name.startswith("_")}


def _add_stale_uses(demands: FileDemands, users: Iterator[Located]) -> None:
    for file, statement in users:
        if module_of(file) not in demands.modules:
            demands.modules.append(module_of(file))
        if statement.scope is Scope.FUNCTION:
            demands.stale_uses.add((file, statement.line))


def _newly_undefined(old: bytes, new: bytes) -> list[_Use]:
    """Names that lost their definition. Code can run past them, as past an `except` that never fires.

    Only those count that were defined before, since `import *` may bring any other.
    """
    used_before, undefined_before = _uses(old)
    _, undefined_now = _uses(new)
    return sorted(undefined_now & (used_before - undefined_before))


def _uses(source: bytes) -> tuple[set[_Use], set[_Use]]:
    """All uses of names, and the uses of names that the file does not define."""
    if not compiles(source):
        return set(), set()
    with warnings.catch_warnings(action="ignore"):
        module = symtable.symtable(source, "", "exec")  # type: ignore[arg-type]  # it takes bytes too
    symbols = [(table.get_name(), symbol) for table in _tables(module) for symbol in table.get_symbols()]
    of_the_module = [(scope, symbol) for scope, symbol in symbols if symbol.is_global()]
    defined = {symbol.get_name() for _, symbol in of_the_module if symbol.is_assigned() or symbol.is_imported()}
    known = defined | vars(builtins).keys()
    used = {(scope, symbol.get_name()) for scope, symbol in symbols if symbol.is_referenced()}
    return used, used & {(scope, it.get_name()) for scope, it in of_the_module if it.get_name() not in known}


def _tables(table: symtable.SymbolTable) -> Iterator[symtable.SymbolTable]:
    yield table
    for child in table.get_children():
        yield from _tables(child)
