"""The user's model, from its config.json or from a published name.

A model's path may hold a secret, so a model is named from our own tables alone.
"""

import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.files import read_text
from ascend_hil.models.checkpoint import Checkpoint
from ascend_hil.models.families import OTHER_FAMILY, family_named_in, family_of
from ascend_hil.models.info import Config, ModelInfo, require_trainable
from ascend_hil.models.published import named, published_models, size_in, with_published_name
from ascend_hil.recipe.interpolation import is_unexpanded, is_unresolved
from ascend_hil.recipe.job import WITHHELD, JobConfig
from ascend_hil.recipe.parsing import PRINT_THE_CONFIG
from ascend_hil.recipe.roles import has_role, policy_of

_QUANTISED = re.compile(
    r"(?!.*bf16).*(?<![a-z\d])(?:gptq|awq|gguf|int[48]|(?:nv|mx)?fp[48]|w[48]a\d+)(?![a-z\d])", re.I
)
_GIVE_THE_CONFIG = "Put its config.json into a folder, and give that as the model's path."


@dataclass(frozen=True)
class ModelReader:
    transformers: Path | None = None  # the installed package
    completed: Callable[[Config], Config] = dict  # adds transformers' defaults, which we know only for our families

    def of_job(
        self, job: JobConfig, like: ModelInfo | None, weights: Checkpoint | None = None
    ) -> tuple[ModelInfo, ModelInfo]:
        """The policy and the critic. A critic whose path is not given is taken to be like the policy."""
        key = policy_of(job).key("model.path")
        path = job.settings.get(key) if like or weights else job.get(key)
        policy = self.at(str(weights.path if weights else path or WITHHELD), like)
        if weights:
            self._require_the_jobs_own(weights, policy, str(path))
        critic = job.settings.get("critic.model.path", path)
        if critic == path or not has_role(job, "critic"):
            return policy, policy
        unknown = replace(policy, name="a model of unknown size", family="", layer_types=(), vision=False)
        return policy, self._if_known(str(critic)) or unknown

    def _require_the_jobs_own(self, weights: Checkpoint, info: ModelInfo, path: str) -> None:
        own, size = self._if_known(path), _clues(_parts_of(path))[1]
        billions = sum(math.prod(shape) for _, shape in weights.stored.values()) / 1e9
        if own:
            differs = _sizes(own) != _sizes(info)
        else:
            differs = size is not None and not 0.5 < float(size[:-1]) / (billions or 1) < 2
        if differs:
            cause = f"--model is {info.name}, and the job's model is {own.name if own else f'one of {size}'}"
            raise HilError(cause, "Give the job's own weights.")

    def _if_known(self, path: str) -> ModelInfo | None:
        """No check trains this model, so its config need not be sound."""
        try:
            return self.at(path, None)
        except HilError:
            return None

    def at(self, path: str, like: ModelInfo | None) -> ModelInfo:
        if file := _config_file(path):
            own = self.of_config(_read(file))
            if like and _sizes(like) != _sizes(own):
                raise HilError(
                    f"--like says {like.name}, and the model's config.json says {own.name}", "Leave out --like."
                )
            return own
        parts = _parts_of(path)
        if _QUANTISED.match(parts[-1]) or _QUANTISED.match(_name_in(parts)):
            raise HilError(
                "the model's path says that it is quantised, and so cannot be trained", "Name the bf16 checkpoint."
            )
        if like:
            _require_agreement(like, parts)
        found = like or named(parts[-1])
        if found is None:
            raise _unknown(path, parts)
        require_trainable(found.config, "the model", self.transformers)
        return found

    def of_config(self, config: Config) -> ModelInfo:
        require_trainable(config, "the model", self.transformers)
        if not family_of(config["model_type"]).spelling:
            config = self.completed(config) | {"auto_map": config.get("auto_map")}
        return with_published_name(ModelInfo.of(config))


def _sizes(info: ModelInfo) -> tuple[object, ...]:
    """Not its layers, which people cut for a trial."""
    return info.family, info.hidden, info.heads, info.experts


def _parts_of(path: str) -> list[str]:
    return re.split(r"[/\\]", path[-1000:].rstrip("/"))


def _name_in(parts: list[str]) -> str:
    """The last part that names a family. A cache or a trainer adds others after it."""
    return next((part for part in reversed(parts) if family_named_in(part)), parts[-1])


def _clues(parts: list[str]) -> tuple[str | None, str | None]:
    """The family and the size."""
    name = _name_in(parts)
    return family_named_in(name), size_in(parts[-1]) or size_in(name)


def _fits(info: ModelInfo, family: str | None, size: str | None) -> bool:
    return family in (None, family_named_in(info.name)) and (
        None in (size, size_in(info.name)) or size == size_in(info.name)
    )


def _require_agreement(like: ModelInfo, parts: list[str]) -> None:
    own, (family, size) = named(parts[-1]), _clues(parts)
    if own and own != like:
        raise HilError(f"--like says {like.name}, and the model's path says {own.name}", "Leave out --like.")
    if not _fits(like, family, size):
        said = " of ".join(filter(None, [family or "a model", size]))
        raise HilError(f"--like says {like.name}, and the model's path says {said}", _remedy(family, size))


def _unknown(path: str, parts: list[str]) -> HilError:
    if is_unexpanded(path) or is_unresolved(path):
        return HilError("the model's path was not expanded by a shell", f"Add --like NAME. Or: {PRINT_THE_CONFIG}")
    return HilError("the model's path has no config.json here", _remedy(*_clues(parts)))


def _remedy(family: str | None, size: str | None) -> str:
    if family is None and size is None:
        return "Add --like NAME, with the published model that it comes from."
    fitting = [it.name for it in published_models().values() if family != OTHER_FAMILY and _fits(it, family, size)]
    return f"Use --like {' or '.join(fitting)}." if fitting else _GIVE_THE_CONFIG


def _config_file(path: str) -> Path | None:
    try:
        file = Path(path).expanduser() / "config.json"
        return file if file.is_file() else None
    except (OSError, RuntimeError):  # a name that is too long, or the home of a user who is not here
        return None


def _read(file: Path) -> Config:
    try:
        config: Config = json.loads(read_text(file, "model's config"))
    except (ValueError, RecursionError):
        raise HilError("the model's config.json is not valid JSON", "Copy it again.") from None
    return config
