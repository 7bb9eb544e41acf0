"""The keys and names that this verl knows, and why it lacks a key: another engine, release or fork, or a typo.

Names are read from the source of verl's registries. Importing them would take seconds, and would miss each name whose
module needs a package that is not installed here.
"""

import ast
import difflib
import functools
import importlib.metadata
import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.files import read_own_toml
from ascend_hil.options import load_options
from ascend_hil.paths import DATA
from ascend_hil.recipe.job import ENGINE_SECTIONS, GROUPS, RUNTIME_ENV, JobConfig, parents_of
from ascend_hil.text import one_line

RELEASED_KEYS = DATA / "released_keys.toml"
OTHER_VERL = "name the job's own verl with --verl=PATH"

_COMMON_SECTIONS = ("actor_rollout_ref.actor.", "actor_rollout_ref.rollout.", "actor_rollout_ref.model.", "data.")
_SHORT_FORMS = {
    "tp": "tensor_model_parallel_size",
    "pp": "pipeline_model_parallel_size",
    "cp": "context_parallel_size",
    "ep": "expert_model_parallel_size",
    "etp": "expert_tensor_parallel_size",
}

_OWN_MODULES = ("external_lib", "custom_backend_module", "agent_loop_config_path", "reward_manager.module.path")
_MODULES_VARIABLE = "VERL_USE_EXTERNAL_MODULES"
_NEARBY = 1000  # characters: the other branches of an `if`


def may_be_added(job: JobConfig, key: str) -> bool:
    """Below a key that takes any options, or as a field that only verl's classes have."""
    is_open = any(job.defaults.get(it, True) in (None, {}) or ".override_" in it for it in parents_of(key))
    follows = any("${" in str(job.defaults.get(it)) for it in parents_of(key))
    return is_open or follows or key.startswith(f"{RUNTIME_ENV}.") or (is_listed(key) and not _releases_with(job, key))


def is_listed(key: str) -> bool:
    """Whether the table of options has an entry for this very key."""
    option = load_options().find(key)
    return option is not None and not option.field.endswith("*")


def unknown_key(job: JobConfig, key: str, was_added: bool = False) -> HilError:
    """`was_added` says that a + stood before it, and that verl's class refused it."""
    lacks = f"this config has no key {one_line(key, 120)}"
    other = _with_other_engine(job, key)
    if other and key in other.defaults:
        return HilError(lacks, f"Add {other.groups[0]}, which has it.")
    if releases := _releases_with(job, key) or (other and _releases_with(other, key)):
        return HilError(f"{lacks}: it belongs to another release, verl {releases}", f"Delete it, or {OTHER_VERL}.")
    if meant := _suggested_key(key, job.defaults):
        return HilError(lacks, f"Did you mean {meant}?")
    if other and (meant := _suggested_key(key, other.defaults)):
        return HilError(lacks, f"Did you mean {meant}, with {other.groups[0]}?")
    if may_be_added(job, key) and not was_added:
        return HilError(lacks, "To add it, put + before it.")
    return HilError(f"{lacks}: it may belong to a fork, or to a newer verl", f"Delete it, or {OTHER_VERL}.")


def near_miss(word: str, known: Iterable[str]) -> str | None:
    """The known word that differs from this one by one or two typos."""

    def typos(other: str) -> tuple[int, bool]:
        blocks = difflib.SequenceMatcher(None, word.lower(), other.lower(), autojunk=False).get_matching_blocks()
        return max(len(word), len(other)) - sum(block.size for block in blocks), sorted(word) != sorted(other)

    best = min((each for each in sorted(known) if abs(len(each) - len(word)) <= 2), key=typos, default=None)
    return best if best and typos(best)[0] <= (1 if len(word) < 6 else 2) else None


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
    """A fork or another release may have a choice that our table lacks. Its code then names it near known ones."""
    quoted = re.compile(f"[\"']{re.escape(word)}[\"']")
    a_known_one = re.compile(f"[\"'](?:{'|'.join(map(re.escape, known))})[\"']")
    found = (each for text in _sources(verl).values() if word in text for each in quoted.finditer(text))
    nearby = (a_known_one.findall(each.string, max(0, each.start() - _NEARBY), each.end() + _NEARBY) for each in found)
    return any(len(set(words)) >= min(2, len(known)) for words in nearby)


def can_register_more(job: JobConfig) -> bool:
    """Whether the job loads code that is not verl's."""
    by_setting = any(value and key.endswith(_OWN_MODULES) for key, value in job.settings.items())
    by_variable = job.variables.get(_MODULES_VARIABLE) or os.environ.get(_MODULES_VARIABLE)
    return bool(by_setting or by_variable or _has_plugins())


def _with_other_engine(job: JobConfig, key: str) -> JobConfig | None:
    engine = next((name for name in ENGINE_SECTIONS if name in key.split(".")), "megatron")
    group = "optim" if key.startswith("optim.") else GROUPS[job.trainer][0]
    chosen = any(each.startswith(f"{group}=") for each in job.groups)
    if chosen or group not in GROUPS[job.trainer] or not (job.configs / group / f"{engine}.yaml").is_file():
        return None
    return JobConfig(job.configs, job.trainer, (f"{group}={engine}",))


def _releases_with(job: JobConfig, key: str) -> str | None:
    lacking = next((it for it in (*parents_of(key), key) if it not in job.sections and it not in job.defaults), key)
    return _released_keys(job.trainer).get(lacking)


@functools.cache
def _released_keys(trainer: str) -> dict[str, str]:
    return {key: releases for releases, keys in read_own_toml(RELEASED_KEYS)[trainer].items() for key in keys}


def _suggested_key(key: str, known: Iterable[str]) -> str | None:
    """People leave out parts of a key more often than they misspell one."""
    *parents, name = key.split(".")
    parts, keys = [*parents, _SHORT_FORMS.get(name, name)], list(known)

    def has_all_parts(other: str) -> bool:
        rest = iter(other.split("."))
        return other.endswith(f".{parts[-1]}") and all(part in rest for part in parts)

    if longer := list(filter(has_all_parts, keys)):
        return min(longer, key=lambda each: (not each.startswith(_COMMON_SECTIONS), len(each)))
    return near_miss(key, keys)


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
        called = getattr(call.func, "attr", getattr(call.func, "id", ""))  # much quicker than `unparse`
        if registry.call.endswith(called) and f".{ast.unparse(call.func)}".endswith(f".{registry.call}"):
            by_keyword = [each.value for each in call.keywords if each.arg == registry.argument]
            for node in (node for given in by_keyword or call.args[:1] for node in ast.walk(given)):
                name = constants.get(getattr(node, "attr", getattr(node, "id", "")), node)
                if isinstance(name, ast.Constant) and isinstance(name.value, str):
                    yield name.value


@functools.cache
def _has_plugins() -> bool:
    return bool(importlib.metadata.entry_points(group="verl.plugins"))
