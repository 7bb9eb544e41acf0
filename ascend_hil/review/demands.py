"""What must have run before a changed file counts as judged. That its module imports is never enough."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from ascend_hil.review.reach.change import Change
from ascend_hil.review.reach.outline import module_of
from ascend_hil.review.reach.statements import Function, Scope, Statement, compiles, difference, statements_of
from ascend_hil.review.reach.tracing import LOADED, Line
from ascend_hil.review.reach.usage import Located, Usage
from ascend_hil.review.undefined import newly_undefined

_TARGET = re.compile(rb"""_target_: *["']?([\w.]+)""")  # a class that Hydra imports
_DELETED = "it is deleted, and no check can show that nothing needs it"


@dataclass(frozen=True)
class Demand:
    """For one statement, or for a whole file that is not Python. A check must run one of the `lines`."""

    line: int
    lines: frozenset[Line]


@dataclass
class FileDemands:
    modules: list[str] = field(default_factory=list)  # that must import
    changed: list[Demand] = field(default_factory=list)  # in the working tree
    dangling: set[Line] = field(default_factory=set)  # each uses what was removed from this file, so it must run
    removed: set[int] = field(default_factory=set)  # lines that must have run on the base, or nothing could miss them
    why_not: str = ""

    def lines(self) -> set[Line]:
        return self.dangling.union(*(demand.lines for demand in self.changed))


def demands_of(change: Change, package: str) -> dict[str, FileDemands]:
    """By file, for each file of the package that differs in more than comments and layout."""
    usage, demands = Usage(change.new), {}
    for file in (file for file in (*change.code, *change.data) if file.startswith(f"{package}/")):
        if file.endswith(".py"):
            demands[file] = _of_code(file, change, usage) if file in change.new else _of_deleted(file, change, usage)
        elif file in change.new:
            demands[file] = FileDemands(changed=[Demand(LOADED, frozenset({(file, LOADED)}))])
        else:
            demands[file] = FileDemands(why_not=_DELETED)
    return demands


def _of_code(file: str, change: Change, usage: Usage) -> FileDemands:
    old, new = change.old.get(file, b""), change.new[file]
    if not compiles(new):
        return FileDemands([module_of(file)], why_not="it is not valid Python")
    found = difference(old, new)
    demands = FileDemands([module_of(file)], removed={statement.line for statement in found.removed})
    before = {text for each in statements_of(old) if each.scope is Scope.MODULE for text in _imports(each).values()}
    for statement in found.added:
        needs = [*_needs(file, statement, usage, before), *_use_of_its_class(file, statement, new, usage)]
        demands.changed += [Demand(statement.line, frozenset(it)) for it in needs]
    removed = {(scope, name) for scope, _, name in _definitions(old) - _definitions(new)}
    for scope, name in sorted(removed, key=str):
        _add_dangling(demands, usage.users(file, name, scope))
    unexported = _exports(old) - _exports(new)
    for name in sorted(unexported):
        _add_dangling(demands, usage.users_of_export(file, name))
    passing_on = usage.passing_on(module_of(file))
    lost = {f"{module}.{name}" for module in passing_on for name in unexported}
    lost |= {f"{module_of(file)}.{name}" for scope, name in removed if scope is Scope.MODULE}
    demands.why_not = "; ".join(_unjudgeable(file, change, lost))
    return demands


def _unjudgeable(file: str, change: Change, lost: set[str]) -> Iterator[str]:
    """Faults that no import shows, and that a check may never get to. `lost` are full names."""
    for scope, name in newly_undefined(change.old.get(file, b""), change.new[file]):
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
    _add_dangling(demands, usage.importers(module_of(file)))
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


def _add_dangling(demands: FileDemands, users: Iterator[Located]) -> None:
    for file, statement in users:
        if module_of(file) not in demands.modules:
            demands.modules.append(module_of(file))
        if statement.scope is Scope.FUNCTION:
            demands.dangling.add((file, statement.line))
