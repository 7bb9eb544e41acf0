"""What the cases of the checks set."""

import importlib
from collections.abc import Iterable, Iterator
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser

from ascend_hil.paths import root
from tools.options.fields import ENGINES, defaults

# Rank programs add these, as they name folders or depend on the check's part.
_SET_BY_RANKS = (
    "actor_rollout_ref.model.path",
    "data.train_files",
    "data.val_files",
    "reward.custom_reward_function.path",
    "actor_rollout_ref.model.tokenizer_path",
    "actor_rollout_ref.actor.checkpoint.load_contents",
    "actor_rollout_ref.actor.megatron.dist_checkpointing_path",
)
_UNSET = object()


def varied_keys() -> set[str]:
    """Those to which some case gives another value than verl does."""
    lines = {
        ("megatron" if "model_engine=megatron" in overrides else ENGINES[0], line)
        for overrides in (case.overrides for case in all_cases())
        for line in overrides
    }
    changed = {
        key for engine, line in lines for key, value in settings([line]).items() if value != _default(engine, key)
    }
    return changed | set(_SET_BY_RANKS)


def _default(engine: str, key: str) -> Any:
    """The SFT trainer has the actor's Megatron options under `engine`."""
    if key.startswith("engine."):
        engine, key = "megatron", key.replace("engine.", "actor_rollout_ref.actor.megatron.", 1)
    return defaults(engine).get(key, _UNSET)


def settings(overrides: Iterable[str]) -> dict[str, Any]:
    return {each.key_or_group: each.value() for each in OverridesParser.create().parse_overrides(list(overrides))}


def all_cases() -> Iterator[Any]:
    """Whatever has `overrides`, among the checks' parameters or at the top of their files."""
    for file in sorted((root() / "suites").glob("*/test_*.py")):
        for item in vars(importlib.import_module(f"suites.{file.parent.name}.{file.stem}")).values():
            marks = vars(item).get("pytestmark", []) if callable(item) and hasattr(item, "__name__") else []
            yield from _cases_in([item, *(mark.args[1] for mark in marks if mark.name == "parametrize")])


def _cases_in(value: Any) -> Iterator[Any]:
    if isinstance(getattr(type(value), "overrides", None), property):
        yield value
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _cases_in(each)
