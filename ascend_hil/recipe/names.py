"""The names that a verl knows: its registries, read from its source.

Importing them would take seconds, and would miss each one whose module needs a package that is not installed here.
"""

import ast
import functools
import importlib.metadata
import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from ascend_hil.recipe.job import JobConfig

_OWN_MODULES = ("external_lib", "custom_backend_module", "agent_loop_config_path", "reward_manager.module.path")
_MODULES_VARIABLE = "VERL_USE_EXTERNAL_MODULES"
_NEARBY = 1000  # characters: the other branches of an `if`


@dataclass(frozen=True)
class Registry:
    keys: tuple[str, ...]  # whose values it holds; only * is special
    call: str  # that registers a name
    folder: str = ""  # of the package, where another registry has a call of the same name
    argument: str = ""  # the keyword of the name, unless that comes first


@functools.cache
def registered(verl: Path, registry: Registry) -> frozenset[str]:
    """Empty for a release that has no such registry."""
    texts = [text for file, text in _sources(verl).items() if file.is_relative_to(verl / registry.folder)]
    return frozenset(name for text in texts if f"{registry.call}(" in text for name in _names_in(text, registry))


def is_a_choice_in(verl: Path, word: str, known: Collection[str]) -> bool:
    """A fork or another release may have a choice that our table lacks. Its code then has that beside known ones."""
    quoted = re.compile(f"[\"']{re.escape(word)}[\"']")
    a_known_one = re.compile(f"[\"'](?:{'|'.join(map(re.escape, known))})[\"']")
    found = (each for text in _sources(verl).values() if word in text for each in quoted.finditer(text))
    nearby = (a_known_one.findall(each.string, max(0, each.start() - _NEARBY), each.end() + _NEARBY) for each in found)
    return any(len(set(words)) >= min(2, len(known)) for words in nearby)


def can_register_more(job: JobConfig) -> bool:
    """Whether the job loads code that is not verl's."""
    by_setting = any(value and key.endswith(_OWN_MODULES) for key, value in job.settings.items())
    by_variable = job.variables.get(_MODULES_VARIABLE) or os.environ.get(_MODULES_VARIABLE)
    return bool(by_setting or by_variable or importlib.metadata.entry_points(group="verl.plugins"))


@functools.cache
def _sources(verl: Path) -> dict[Path, str]:
    return {file: file.read_text(encoding="utf-8", errors="replace") for file in verl.rglob("*.py")}


def _names_in(text: str, registry: Registry) -> Iterator[str]:
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except SyntaxError:  # verl will say so when it is imported
        return
    assignments = (node for node in nodes if isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant))
    constants = {ast.unparse(node.targets[0]): node.value for node in assignments}  # such as the members of an enum
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        if f".{ast.unparse(call.func)}".endswith(f".{registry.call}"):
            by_keyword = [each.value for each in call.keywords if each.arg == registry.argument]
            for node in (node for given in by_keyword or call.args[:1] for node in ast.walk(given)):
                name = constants.get(getattr(node, "attr", getattr(node, "id", "")), node)
                if isinstance(name, ast.Constant) and isinstance(name.value, str):
                    yield name.value
