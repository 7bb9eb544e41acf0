"""The one-place changes that can be made to a source file."""

import ast
import copy
from collections.abc import Collection, Iterator
from dataclasses import dataclass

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
_TELLS_ONLY = ("log", "print", "warn", "nvtx")  # calls that change no result


@dataclass(frozen=True)
class Mutant:
    file: str
    statement: int  # the first line of the statement that holds the change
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


def _offset(source: str, place: tuple[int, int]) -> int:
    return sum(map(len, source.encode().splitlines(keepends=True)[: place[0] - 1])) + place[1]


def statements(source: str, scopes: Collection[str]) -> list[ast.stmt]:
    """Those within the named classes and functions, or within any function if none is named."""
    tree = ast.parse(source)
    named = [node for node in ast.walk(tree) if getattr(node, "name", None) in scopes] if scopes else [tree]
    functions = [node for scope in named for node in ast.walk(scope) if _is_function(node)]
    found = {node for function in functions for node in ast.walk(function) if isinstance(node, ast.stmt)}
    running = [node for node in found if not (_is_function(node) or _is_docstring(node))]
    return sorted(running, key=lambda node: (node.lineno, node.col_offset))


def own_lines(statement: ast.stmt) -> range:
    """Without the lines of the statements that it holds."""
    body = getattr(statement, "body", None)
    last = body[0].lineno - 1 if body else statement.end_lineno
    return range(statement.lineno, max(statement.lineno, last or 0) + 1)


def mutants_of(file: str, statement: ast.stmt) -> Iterator[Mutant]:
    if isinstance(statement, ast.Assert | ast.Raise) or _only_tells(statement):
        return
    for node in _own_nodes(statement):
        if (new := _changed(node)) is not None:
            assert node.end_lineno is not None and node.end_col_offset is not None
            yield Mutant(
                file, statement.lineno, (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset), new
            )


def _own_nodes(node: ast.AST) -> Iterator[ast.stmt | ast.expr]:
    if isinstance(node, ast.stmt | ast.expr):
        yield node
    for child in ast.iter_child_nodes(node):
        annotation = child is getattr(node, "annotation", None)
        if not (annotation or isinstance(child, ast.stmt | ast.JoinedStr)):
            yield from _own_nodes(child)


def _changed(node: ast.AST) -> str | None:
    twin = copy.copy(node)
    match twin:
        case ast.Expr(value=ast.Call() | ast.Await()) | ast.AugAssign():
            return "pass"
        case ast.Constant(value=bool(value)):
            return str(not value)
        case ast.Constant(value=int(value) | float(value)):
            return str(value + 1)
        case ast.UnaryOp(op=ast.Not() | ast.USub(), operand=operand):
            return f"({ast.unparse(operand)})"
        case ast.Compare(ops=[operator]) if type(operator) in _OPPOSITES:
            twin.ops = [_OPPOSITES[type(operator)]()]  # type: ignore[list-item]
        case ast.BinOp(op=operator) | ast.BoolOp(op=operator) if type(operator) in _OPPOSITES:
            twin.op = _OPPOSITES[type(operator)]()  # type: ignore[assignment]
        case _:
            return None
    return f"({ast.unparse(twin)})"


def _is_function(node: ast.AST) -> bool:
    return isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)


def _is_docstring(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _only_tells(statement: ast.stmt) -> bool:
    call = statement.value if isinstance(statement, ast.Expr) else None
    return isinstance(call, ast.Call) and ast.unparse(call.func).startswith(_TELLS_ONLY)
