"""Every import path and public name of the first release still resolves. Never remove a line from the list."""

import ast
import importlib
import importlib.util
import inspect
from pathlib import Path

# A line has a module, then its names and the members of its classes.
RELEASED = [line.split() for line in Path(__file__).with_name("released_names.txt").read_text().splitlines()]
# These import torch or verl, so their source is read instead.
ONLY_FOR_RANKS = {f"ascend_hil.subjects.verl_adapter.{name}" for name in ("device", "megatron", "training")}


def defined_in(module):
    tree = ast.parse(Path(importlib.util.find_spec(module).origin).read_bytes())
    targets = (target for node in tree.body if isinstance(node, ast.Assign) for target in node.targets)
    return {getattr(node, "name", None) for node in tree.body} | {target.id for target in targets}


def resolves(module, name):
    if module in ONLY_FOR_RANKS:
        return name in defined_in(module)
    owner, _, member = name.partition(".")
    if not hasattr(importlib.import_module(module), owner):
        return False
    found = getattr(importlib.import_module(module), owner)
    fields = [field for base in getattr(found, "__mro__", ()) for field in inspect.get_annotations(base)]
    return not member or hasattr(found, member) or member in fields


def test_every_module_is_found():
    assert [module for module, *_ in RELEASED if importlib.util.find_spec(module) is None] == []


def test_every_name_resolves():
    lost = [f"{module}:{name}" for module, *names in RELEASED for name in names if not resolves(module, name)]
    assert not lost, "\n".join(lost)
