"""The published models that `--like` and a model's path can name. data/models.json has their configs."""

import functools
import json
import re
from dataclasses import replace

from ascend_hil.errors import HilError
from ascend_hil.models.families import family_named_in
from ascend_hil.models.info import Config, ModelInfo
from ascend_hil.paths import DATA
from ascend_hil.text import one_line

_SIZE = re.compile(r"(?<![a-z\d.])(0_\d|\d{1,3}(?:\.\d)?)b(?![a-z\d])", re.IGNORECASE)
_EDITIONS = re.compile(r"(?:[-_](?:base|instruct|chat|thinking|bf16|hf|2507|0324))+$", re.IGNORECASE)
_BARE_SIZE = re.compile(r"[\d.]+b(?:-a\d+b)?", re.IGNORECASE)
_DEFAULT_FAMILY = "Qwen3.5-"


@functools.cache
def published_models() -> dict[str, ModelInfo]:
    groups = json.loads((DATA / "models.json").read_text())["groups"]
    return {
        name: ModelInfo.of(_merged(group["config"], own), name)
        for group in groups
        for name, own in group["models"].items()
    }


def published(name: str) -> ModelInfo:
    """For `--like`. A bare size is one of Qwen3.5."""
    last = name[-300:].strip().rstrip("/").rpartition("/")[2]
    if found := named(_DEFAULT_FAMILY + last if _BARE_SIZE.fullmatch(_EDITIONS.sub("", last)) else last):
        return found
    family = family_named_in(last)
    known = [each.name for each in published_models().values() if each.family == family] or list(published_models())
    raise HilError(
        f"--like {one_line(name, 80)} is no model that we know",
        f"Give the model's folder with its config.json as the job's path, or use one of {', '.join(known)}.",
    )


def named(name: str) -> ModelInfo | None:
    """By its whole name, in any case and with any separators. The active size, as in A3B, may be left out."""
    wanted = _spelling(_EDITIONS.sub("", name.removeprefix("Meta-")))
    spellings = (
        (each, {_spelling(each.name), _spelling(re.sub(r"-A\d+B$", "", each.name))})
        for each in published_models().values()
    )
    return next((each for each, known in spellings if wanted in known), None)


def size_in(name: str) -> str | None:
    """The first, as in 35B-A3B."""
    found = _SIZE.search(name)
    return found and f"{found[1].replace('_', '.')}B"


def with_published_name(info: ModelInfo) -> ModelInfo:
    return replace(info, name=next((each.name for each in published_models().values() if each == info), info.name))


def _spelling(name: str) -> str:
    return re.sub(r"(?<=[a-z])-|-(?=[a-z])", "", re.sub(r"[._-]", "-", name.lower()))


def _merged(common: Config, own: Config) -> Config:
    sections = {key: _merged(common[key], it) for key, it in own.items() if key in common and isinstance(it, dict)}
    return common | own | sections
