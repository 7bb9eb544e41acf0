"""A Python file as statements, and which of them differ between two versions. Comments and layout do not count."""

import ast
import difflib
import functools
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
UNPARSABLE = (SyntaxError, ValueError, RecursionError)  # Python 3.11 raises the second for a null byte
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


class Scope(Enum):
    MODULE = auto()
    CLASS = auto()  # these two run on import
    FUNCTION = auto()


@dataclass(frozen=True)
class Statement:
    """Of a compound statement, only the head."""

    node: ast.stmt
    scope: Scope

    @property
    def line(self) -> int:
        return self.node.lineno

    @property
    def names(self) -> list[str]:
        """Those that it defines."""
        match self.node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                return [name]
            case ast.Import(aliases) | ast.ImportFrom(_, aliases):
                return [(alias.asname or alias.name).partition(".")[0] for alias in aliases if alias.name != "*"]
            case ast.Assign() | ast.AnnAssign() | ast.AugAssign():
                targets = self.node.targets if isinstance(self.node, ast.Assign) else [self.node.target]
                nodes = (node for target in targets for node in ast.walk(target))
                return [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
        return []

    def own_nodes(self) -> Iterator[ast.AST]:
        return (node for value in _own_values(self.node) if isinstance(value, ast.AST) for node in ast.walk(value))


@dataclass
class StatementDiff:
    added: list[Statement] = field(default_factory=list)  # new, edited or moved
    removed: list[Statement] = field(default_factory=list)  # with nothing like them in their place


@functools.cache
def parse(source: bytes) -> ast.Module | None:
    try:
        return ast.parse(source)
    except UNPARSABLE:
        return None


@functools.cache
def compiles(source: bytes) -> bool:
    """The parser lets some errors pass, such as a late `from __future__`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(source, "", "exec", dont_inherit=True)
    except UNPARSABLE:
        return False
    return True


@functools.cache
def statements_of(source: bytes) -> list[Statement]:
    return difference(b"", source).added


def difference(old: bytes, new: bytes) -> StatementDiff:
    """A version that does not parse has no statements."""
    found = StatementDiff()
    before, after = (_code(module.body) if (module := parse(source)) else [] for source in (old, new))
    _compare(before, after, Scope.MODULE, found)
    return found


def is_docstring(statement: ast.AST) -> bool:
    value = statement.value if isinstance(statement, ast.Expr) else None
    return isinstance(value, ast.Constant) and isinstance(value.value, str)


def _compare(old: Sequence[ast.stmt], new: Sequence[ast.stmt], scope: Scope, found: StatementDiff) -> None:
    """Block by block, so that a statement which moves into or out of an `if` has changed."""
    before, after = ([_own_text(node) for node in block] if old and new else [""] * len(block) for block in (old, new))
    hunks = difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    spare = [node for tag, start, end, _, _ in hunks if tag != "equal" for node in old[start:end]]
    for tag, old_start, old_end, start, end in hunks:
        for place, node in enumerate(new[start:end]):
            if tag == "equal":
                _compare_blocks(old[old_start + place], node, scope, found)
                continue
            found.added.append(Statement(node, scope))
            earlier = next((each for each in spare if _became(each, node, old[old_start:old_end])), None)
            if earlier:
                spare.remove(earlier)
            _compare_blocks(earlier, node, scope, found)
    for node in spare:
        found.removed.append(Statement(node, scope))
        _compare_blocks(node, None, scope, found)


def _became(old: ast.stmt, new: ast.stmt, replaced: Sequence[ast.stmt]) -> bool:
    if isinstance(old, Definition):
        return isinstance(new, Definition) and old.name == new.name
    return type(old) is type(new) and (old in replaced or _own_text(old) == _own_text(new))


def _compare_blocks(old: ast.stmt | None, new: ast.stmt | None, scope: Scope, found: StatementDiff) -> None:
    if isinstance(new or old, Function):
        scope = Scope.FUNCTION
    elif isinstance(new or old, ast.ClassDef) and scope is Scope.MODULE:
        scope = Scope.CLASS
    before, after = (_blocks(node) if node else {} for node in (old, new))
    for label in before | after:
        _compare(before.get(label, []), after.get(label, []), scope, found)


def _blocks(node: ast.stmt) -> dict[str, list[ast.stmt]]:
    """Each `except` and `case` is labelled with its own head."""
    blocks = {name: getattr(node, name) for name in ("body", "orelse", "finalbody") if hasattr(node, name)}
    for clause in (*getattr(node, "handlers", ()), *getattr(node, "cases", ())):
        blocks.setdefault(_own_text(clause), clause.body)
    if isinstance(node, ast.If) and ast.unparse(node.test) in ("TYPE_CHECKING", "typing.TYPE_CHECKING"):
        del blocks["body"]  # it never runs
    return {label: _code(block) for label, block in blocks.items()}


def _code(block: Sequence[ast.stmt]) -> list[ast.stmt]:
    return [node for node in block if not is_docstring(node)]


def _own_text(node: ast.AST) -> str:
    clauses = (*getattr(node, "handlers", ()), *getattr(node, "cases", ()))  # their order matters
    parts = (ast.dump(value) if isinstance(value, ast.AST) else repr(value) for value in _own_values(node))
    return " ".join([type(node).__name__, *parts, *map(_own_text, clauses)])


def _own_values(node: ast.AST) -> Iterator[object]:
    for name, value in ast.iter_fields(node):
        if name not in _BLOCKS:
            yield name
            yield from value if isinstance(value, list) else [value]
