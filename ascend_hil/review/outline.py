"""A Python file as parts that can change by themselves. Comments, docstrings and layout belong to none."""

import ast
import copy
import functools
import hashlib
import importlib.util
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from ascend_hil.review.statements import UNPARSABLE, Function, is_docstring

# Any other decorator may register its function somewhere, which matters even to those who never call it.
_ONLY_WRAPS = re.compile(
    r"(\w+\.)*(dataclass|(async)?contextmanager|(lru_)?cache|no_grad|compile|jit|remote|deprecated)\b"
)
_ONLY_RETURNS = re.compile(r"frozenset|set|tuple|list|dict|int|float|bool|str|TypeVar|re\.compile|\w+\.get(env|Logger)")
# Words that occur only in code that tells the generations apart.
_CHIP = re.compile(
    r"Ascend ?9|\b9[15]0\D|\bA[235]\b|soc_|npu-smi|\.get_device_(name|properties|capability)\(|npu_versions|support_ipc"
)


class Kind(Enum):
    FUNCTION = auto()  # or method; it matters where it is called
    VALUE = auto()  # a variable, or a class without its methods' bodies; it matters where it is named
    IMPORT = auto()  # of one name
    EFFECT = auto()  # anything else that runs on import; it matters wherever the file is imported


@dataclass(frozen=True)
class Part:
    kind: Kind
    name: str  # qualified for a method
    digest: str
    lines: tuple[range, ...] = ()  # of a function's body
    header: str = ""  # what a function's definition evaluates on import
    names: frozenset[str] = frozenset()  # its own file's names that it may use
    members: frozenset[str] = frozenset()  # other files' names that it may use
    modules: frozenset[str] = frozenset()  # that it may import
    names_a_chip: bool = False

    @property
    def key(self) -> str:
        return self.name if self.kind is Kind.FUNCTION else f"{self.kind.name.lower()} {self.name}"


Outline = dict[str, Part]  # by key, in the file's order


def module_of(file: str) -> str:
    return file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


@functools.cache
def outline_of(file: str, source: bytes) -> Outline:
    try:
        module = ast.parse(source)
    except UNPARSABLE:
        broken = Part(Kind.EFFECT, "syntax error", _digest(source.decode(errors="replace")))
        return {broken.key: broken}
    for node in ast.walk(module):
        if isinstance(node, ast.Module | ast.ClassDef | Function) and node.body and is_docstring(node.body[0]):
            node.body[0] = ast.copy_location(ast.Pass(), node.body[0])
            if len(node.body) > 1:
                del node.body[0]
    outline: Outline = {}
    for part in _OutlineReader(file, module).parts(module.body, ()):
        outline[part.key] = _merged(outline[part.key], part) if part.key in outline else part
    return outline


class _OutlineReader:
    def __init__(self, file: str, module: ast.Module) -> None:
        self._package = file.rpartition("/")[0].replace("/", ".")
        self._top = file.partition("/")[0]
        is_package = file.endswith("/__init__.py")  # which often imports its modules so that they register
        self._used = set() if is_package else {node.id for node in ast.walk(module) if isinstance(node, ast.Name)}

    def parts(self, block: Sequence[ast.stmt], under: tuple[ast.AST, ...]) -> Iterator[Part]:
        """`under` has the conditions of the block, which are a piece of each part in it."""
        for statement in block:
            match statement:
                case ast.If(test, body, orelse):
                    yield from self.parts(body, (*under, test))
                    yield from self.parts(orelse, (*under, ast.UnaryOp(ast.Not(), test)))
                case ast.Try(body, handlers, orelse, finalbody):
                    caught = ast.Tuple([each.type or ast.Constant(None) for each in handlers], ast.Load())
                    yield from self.parts([*body, *orelse, *finalbody], (*under, caught))
                    for handler in handlers:
                        yield from self.parts(handler.body, (*under, ast.UnaryOp(ast.Not(), caught)))
                case ast.Import() | ast.ImportFrom():
                    yield from self._imports(statement, under)
                case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                    yield from self._definition(statement, "", under)
                    if others := [each for each in statement.decorator_list if not _only_wraps(each)]:
                        yield self._part(Kind.EFFECT, f"@{statement.name}", [*under, *others])
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                    yield self._part(Kind.VALUE, name, [*under, statement])
                    if value and any(map(_may_act, ast.walk(value))):
                        yield Part(Kind.EFFECT, name, _digest(_text([*under, statement])))
                case ast.AugAssign(ast.Name("__all__")):
                    yield self._part(Kind.VALUE, "__all__", [*under, statement])
                case ast.Pass():
                    pass
                case _:
                    yield self._part(Kind.EFFECT, _digest(ast.unparse(statement)), [*under, statement])

    def _imports(self, statement: ast.Import | ast.ImportFrom, under: tuple[ast.AST, ...]) -> Iterator[Part]:
        for alias in statement.names:
            alone = copy.copy(statement)
            alone.names = [alias]
            part = self._part(Kind.IMPORT, (alias.asname or alias.name).partition(".")[0], [*under, alone])
            yield part
            if part.name not in self._used:
                yield Part(Kind.EFFECT, f"import {part.name}", part.digest)

    def _definition(self, node: Function | ast.ClassDef, owner: str, under: tuple[ast.AST, ...]) -> Iterator[Part]:
        name = f"{owner}{node.name}"
        if not isinstance(node, ast.ClassDef):
            header = _digest(_text([*under, *node.decorator_list, node.args, *filter(None, [node.returns])]))
            body = range(node.body[0].lineno, (node.end_lineno or node.lineno) + 1)
            with_docstring = range(min(body.start, node.lineno + 1), body.stop)
            yield replace(self._part(Kind.FUNCTION, name, [*under, node]), header=header, lines=(with_docstring,))
            return
        inner = [each for each in node.body if isinstance(each, Function | ast.ClassDef)]
        # A new method may override one, or be called by another package, so the list of them belongs to the class.
        members = [ast.Constant(f"def {each.name}") if each in inner else each for each in node.body]
        yield self._part(Kind.VALUE, name, [*under, *node.decorator_list, *node.bases, *node.keywords, *members])
        for each in inner:
            yield from self._definition(each, f"{name}.", under)

    def _part(self, kind: Kind, name: str, nodes: Sequence[ast.AST]) -> Part:
        names, members, modules = set(), set(), set()
        for node in (node for top in nodes for node in ast.walk(top)):
            match node:
                case ast.Name(word):
                    names.add(word)
                case ast.Attribute(_, word):
                    members.add(word)
                case ast.Constant(str(text)) if re.fullmatch(r"[\w.]+", text):
                    members.add(text.rpartition(".")[2])
                    modules.add(text)
                case ast.Import(aliases):
                    modules.update(alias.name for alias in aliases)
                case ast.ImportFrom(module, aliases, level) if level or (module or "").partition(".")[0] == self._top:
                    origin = self._absolute("." * level + (module or ""))
                    members.update(alias.name for alias in aliases)
                    modules.update(f"{origin}.{alias.name}" for alias in aliases)
        text = _text(nodes)
        used = {"names": frozenset(names), "members": frozenset(members), "modules": frozenset(modules)}
        return Part(kind, name, _digest(text), (), "", **used, names_a_chip=bool(_CHIP.search(text)))

    def _absolute(self, module: str) -> str:
        try:
            return importlib.util.resolve_name(module, self._package)
        except ImportError:  # the checks will show that
            return module


def _merged(first: Part, second: Part) -> Part:
    """One name may be defined twice: on two branches, or as a property and its setter."""
    return Part(
        first.kind,
        first.name,
        _digest(first.digest + second.digest),
        first.lines + second.lines,
        first.header + second.header,
        first.names | second.names,
        first.members | second.members,
        first.modules | second.modules,
        first.names_a_chip or second.names_a_chip,
    )


def _may_act(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and not _ONLY_RETURNS.fullmatch(ast.unparse(node.func))


def _only_wraps(decorator: ast.expr) -> bool:
    return _ONLY_WRAPS.match(ast.unparse(decorator)) is not None


def _text(nodes: Iterable[ast.AST]) -> str:
    return "\n".join(map(ast.unparse, nodes))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
