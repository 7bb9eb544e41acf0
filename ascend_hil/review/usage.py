"""Where a package's code uses a name or a module. It compares names only, so it may find too many uses."""

import ast
import contextlib
import functools
import importlib.util
import re
from collections.abc import Iterator

from ascend_hil.review.change import Files
from ascend_hil.review.outline import module_of
from ascend_hil.review.statements import Function, Scope, Statement, statements_of
from ascend_hil.review.tracing import Line

Located = tuple[str, Statement]  # with its file


class Usage:
    def __init__(self, files: Files) -> None:
        self._files = {file: source for file, source in files.items() if file.endswith(".py")}

    def lines_that_use(self, file: str, statement: Statement, name: str, through_fields: bool = True) -> set[Line]:
        """Where a name that is defined on import takes effect. One that only defines a further name is followed."""
        lines: set[Line] = set()
        waiting, seen = [(file, statement, name)], set()
        while waiting:
            file, statement, name = waiting.pop()
            if isinstance(statement.node, Function):
                lines.add((file, statement.node.body[0].lineno))
            elif (file, statement, name) not in seen:
                seen.add((file, statement, name))
                for other, user in self.users(file, name, statement.scope):
                    if user.scope is Scope.FUNCTION or not user.names:
                        lines.add((other, user.line))
                    elif through_fields or user.scope is Scope.MODULE or isinstance(user.node, Function):
                        waiting += [(other, user, each) for each in _defined_with(user, name)]
        return lines

    def users(self, file: str, name: str, scope: Scope) -> Iterator[Located]:
        """Of a name in this file's module, or in one of its classes."""
        if scope is Scope.CLASS:
            found = self._statements_in_files_with(name)
            return (each for each in found if any(_names_member(node, name) for node in each[1].own_nodes()))
        return self._users_through({module_of(file), *self.star_importers(module_of(file))}, name)

    def users_of_export(self, file: str, name: str) -> Iterator[Located]:
        """Those that get it only by way of an `import *`."""
        return self._users_through(self.star_importers(module_of(file)), name)

    def star_importers(self, module: str) -> set[str]:
        """The modules that take all its names with `import *`, directly or not."""
        found: set[str] = set()
        waiting = [module]
        while waiting:
            star = f"{waiting.pop()}.*"
            new = {module_of(file) for file, each in self._star_imports if star in _imported(file, each)} - found
            found |= new
            waiting += new
        return found

    @functools.cached_property
    def _star_imports(self) -> list[Located]:
        files = (file for file, source in self._files.items() if b"import *" in source)
        return [(file, statement) for file in files for statement in statements_of(self._files[file])]

    def _users_through(self, modules: set[str], name: str) -> Iterator[Located]:
        for file, statement in self._statements_in_files_with(name) if modules else ():
            prefixes, is_own = _aliases(file, self._files[file], frozenset(modules)), module_of(file) in modules
            reads = any(_reads(node, name, prefixes, is_own) for node in statement.own_nodes())
            if reads or any(f"{module}.{name}" in _imported(file, statement) for module in modules):
                yield file, statement

    def importers(self, module: str) -> Iterator[Located]:
        """Of the module, or of anything in it."""
        for file, statement in self._statements_in_files_with(module.rpartition(".")[2]):
            if any(f"{name}.".startswith(f"{module}.") for name in _imported(file, statement)):
                yield file, statement

    def _statements_in_files_with(self, word: str) -> Iterator[Located]:
        """Parsing every file would take seconds."""
        whole = re.compile(rb"\b%b\b" % re.escape(word.encode()))
        files = (file for file, source in self._files.items() if word.encode() in source and whole.search(source))
        return ((file, statement) for file in files for statement in statements_of(self._files[file]))


def _defined_with(user: Statement, name: str) -> list[str]:
    if isinstance(user.node, ast.ImportFrom):
        return [alias.asname or alias.name for alias in user.node.names if alias.name == name]
    return user.names


def _names_member(node: ast.AST, name: str) -> bool:
    """As in `config.rate` and `config.get("rate")`."""
    if isinstance(node, ast.Attribute):
        return node.attr == name and isinstance(node.ctx, ast.Load)
    return isinstance(node, ast.Constant) and node.value == name


@functools.cache
def _aliases(file: str, source: bytes, modules: frozenset[str]) -> set[str]:
    """What this file may call these modules, as `tu` after `import tensordict_utils as tu`."""
    found = {module.rpartition(".")[2] for module in modules}
    for statement in statements_of(source):
        if isinstance(statement.node, ast.Import | ast.ImportFrom):
            named = zip(_imported(file, statement), statement.node.names, strict=False)
            found |= {alias.asname for full_name, alias in named if alias.asname and full_name in modules}
    return found


def _reads(node: ast.AST, name: str, prefixes: set[str], is_own_file: bool) -> bool:
    if isinstance(node, ast.Attribute) and node.attr == name:
        return ast.unparse(node.value).rpartition(".")[2] in prefixes
    return is_own_file and isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load)


def _imported(file: str, statement: Statement) -> list[str]:
    """The full names of what an import statement takes."""
    match statement.node:
        case ast.Import(aliases):
            return [alias.name for alias in aliases]
        case ast.ImportFrom(module, aliases, level):
            with contextlib.suppress(ImportError):  # it reaches beyond the package, which its import will show
                package = file.rpartition("/")[0].replace("/", ".")
                origin = importlib.util.resolve_name("." * level + (module or ""), package)
                return [f"{origin}.{alias.name}" for alias in aliases]
    return []
