"""Names that a change leaves without a definition. Code can run past them, as past an `except` that never fires."""

import builtins
import symtable
import warnings
from collections.abc import Iterator

from ascend_hil.review.reach.statements import compiles

Use = tuple[str, str]  # the function or class, and the name


def newly_undefined(old: bytes, new: bytes) -> list[Use]:
    """Only those that were defined before, since `import *` may bring any other."""
    (before, undefined_before), (_, undefined) = _uses(old), _uses(new)
    return sorted(undefined & before - undefined_before)


def _uses(source: bytes) -> tuple[set[Use], set[Use]]:
    """All, and those that nothing in the file defines."""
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
