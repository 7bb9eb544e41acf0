"""Explains a key that this verl lacks: it is of another engine, release or fork, or it is misspelt."""

import difflib
import functools
from collections.abc import Iterable

from ascend_hil.errors import HilError
from ascend_hil.files import read_own_toml
from ascend_hil.options import load_options
from ascend_hil.paths import DATA
from ascend_hil.recipe.groups import ENGINE_SECTIONS, GROUPS
from ascend_hil.recipe.job import RUNTIME_ENV, JobConfig, parents_of
from ascend_hil.text import one_line

RELEASED_KEYS = DATA / "released_keys.toml"
OTHER_VERL = "name the job's own verl with --verl=PATH"

_MOST_SET = ("actor_rollout_ref.actor.", "actor_rollout_ref.rollout.", "actor_rollout_ref.model.", "data.")
_SHORT_FORMS = {
    "tp": "tensor_model_parallel_size",
    "pp": "pipeline_model_parallel_size",
    "cp": "context_parallel_size",
    "ep": "expert_model_parallel_size",
    "etp": "expert_tensor_parallel_size",
}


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
    if meant := _meant(key, job.defaults):
        return HilError(lacks, f"Did you mean {meant}?")
    if other and (meant := _meant(key, other.defaults)):
        return HilError(lacks, f"Did you mean {meant}, with {other.groups[0]}?")
    if may_be_added(job, key) and not was_added:
        return HilError(lacks, "To add it, put + before it.")
    return HilError(f"{lacks}: it may belong to a fork, or to a newer verl", f"Delete it, or {OTHER_VERL}.")


def near_miss(word: str, known: Iterable[str]) -> str | None:
    """The known word from which one or two slips of the hand lead to this one."""

    def slips(other: str) -> tuple[int, bool]:
        blocks = difflib.SequenceMatcher(None, word.lower(), other.lower(), autojunk=False).get_matching_blocks()
        return max(len(word), len(other)) - sum(block.size for block in blocks), sorted(word) != sorted(other)

    best = min((each for each in sorted(known) if abs(len(each) - len(word)) <= 2), key=slips, default=None)
    return best if best and slips(best)[0] <= (1 if len(word) < 6 else 2) else None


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


def _meant(key: str, known: Iterable[str]) -> str | None:
    """People leave out parts of a key more often than they misspell one."""
    *parents, name = key.split(".")
    parts, keys = [*parents, _SHORT_FORMS.get(name, name)], list(known)

    def has_all_parts(other: str) -> bool:
        rest = iter(other.split("."))
        return other.endswith(f".{parts[-1]}") and all(part in rest for part in parts)

    if longer := list(filter(has_all_parts, keys)):
        return min(longer, key=lambda each: (not each.startswith(_MOST_SET), len(each)))
    return near_miss(key, keys)
