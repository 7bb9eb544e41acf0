"""The user's model, from its config.json or from the name of a published size.

A model's path may hold a secret, so a shape is named from our own tables alone.
"""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ascend_hil.errors import HilError
from ascend_hil.files import read_text
from ascend_hil.recipe.documents import PRINT_THE_CONFIG
from ascend_hil.recipe.interpolation import is_unexpanded, is_unresolved
from ascend_hil.recipe.job import WITHHELD, Job
from ascend_hil.recipe.roles import policy_of, roles_of
from ascend_hil.subjects.checkpoint import MODEL_TYPES
from ascend_hil.text import count, one_line

QWEN3_5, OTHER_FAMILY = "Qwen3.5", "another family"


@dataclass(frozen=True)
class Shape:
    name: str
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    linear_key_heads: int
    linear_value_heads: int
    tied: bool = False
    experts: int = 0
    expert_size: int = 0
    mtp: bool = True  # the checkpoint has a head for multi-token prediction
    vocabulary: int = 248_320
    linear_attention: bool = True
    vision: bool = True
    family: str = QWEN3_5  # of the user's model

    @property
    def stands_in(self) -> bool:
        """Whether the user's model is of another family. The other fields then say nothing about it."""
        return self.family != QWEN3_5


# From torchtitan's model definitions, except for 397B-A17B, which is from its published config.json.
PUBLISHED = {
    shape.name.removeprefix("Qwen3.5-"): shape
    for shape in (
        Shape("Qwen3.5-0.8B", 24, 1024, 8, 2, 16, 16, tied=True),
        Shape("Qwen3.5-2B", 24, 2048, 8, 2, 16, 16, tied=True),
        Shape("Qwen3.5-4B", 32, 2560, 16, 4, 16, 32, tied=True),
        Shape("Qwen3.5-9B", 32, 4096, 16, 4, 16, 32),
        Shape("Qwen3.5-27B", 64, 5120, 24, 4, 16, 48),
        Shape("Qwen3.5-35B-A3B", 40, 2048, 16, 2, 16, 32, experts=256, expert_size=512),
        Shape("Qwen3.5-122B-A10B", 48, 3072, 32, 2, 16, 64, experts=256, expert_size=1024),
        Shape("Qwen3.5-397B-A17B", 60, 4096, 32, 2, 16, 64, experts=512, expert_size=1024),
    )
}
_LIKE = re.compile(r"(?:.*/)?(?:qwen3[._]5[-_])?([\d.]+b)(?:-a\d+b)?(?:-base|-instruct)?/?", re.IGNORECASE)
_SIZE_IN_A_NAME = re.compile(r"(?<![a-z\d.])(0_\d|\d{1,3}(?:\.\d)?)b(?![a-z\d])", re.IGNORECASE)
_QUANTISED = re.compile(
    r"(?!.*bf16).*(?<![a-z\d])(?:gptq|awq|gguf|int[48]|(?:nv|mx)?fp[48]|w[48]a\d+)(?![a-z\d])", re.I
)
# As paths and model types spell them; the first that fits decides. Qwen3.6 and later have Qwen3.5's architecture.
_FAMILIES = {
    QWEN3_5: r"qwen[-_]?3(?:[._p-]?[5-9])(?!\d|\.\d|b)",
    "Qwen3-Next": r"qwen[-_]?3[-_]?(?:coder-)?next",
    "Qwen3": r"qwen[-_]?3",
    "Qwen2.5": r"qwen[-_]?2[._p-]?5",
    "DeepSeek": r"deepseek",
    "Qwen2": r"qwen[-_]?2(?!\d)|qwen1\.5|qwq",
    "Llama": r"llama(?![-_]?factory)",
    **{name: name.lower() for name in ("Moonlight", "Kimi", "Mistral", "Mixtral", "Gemma", "MiniMax", "MiniCPM")},
    **{name: name.lower() for name in ("InternLM", "InternVL", "Baichuan", "Nemotron", "SmolLM", "Pangu", "gpt-oss")},
    **{name: rf"(?<![a-z]){name.lower()}(?![a-z])" for name in ("GLM", "ChatGLM", "OLMo", "MiMo", "Phi")},
}
_MOST = {  # far above any published model's
    "num_hidden_layers": 1 << 10,
    "hidden_size": 1 << 17,
    "num_attention_heads": 1 << 10,
    "num_key_value_heads": 1 << 10,
    "linear_num_key_heads": 1 << 10,
    "linear_num_value_heads": 1 << 10,
    "num_experts": 1 << 14,
    "moe_intermediate_size": 1 << 17,
    "vocab_size": 1 << 22,
}
_USE_BF16 = "Name the bf16 checkpoint."
_MOST_VALUE_HEADS_PER_KEY = 16  # the toy keeps this ratio


def published(name: str) -> Shape:
    if shape := _of_size((match := _LIKE.fullmatch(name[:300].strip())) and match[1]):
        return shape
    raise HilError(f"--like {one_line(name, 80)} is no size of Qwen3.5 that we know", f"Use {', '.join(PUBLISHED)}.")


def shapes_of(job: Job, like: Shape | None) -> tuple[Shape, Shape]:
    """The policy's and the critic's. A critic whose path is not given is taken to be like the policy."""
    key = policy_of(job).key("model.path")
    path = job.settings.get(key) if like else job.get(key)
    policy = policy_shape(str(path or WITHHELD), like)
    critic = job.settings.get("critic.model.path", path)
    if critic == path or all(role.name != "critic" for role in roles_of(job)):
        return policy, policy
    try:
        own = _shape_at(str(critic))
    except HilError:  # no check trains the critic, so its config need not be sound
        own = None
    if isinstance(own, Shape):
        return policy, own
    return policy, replace(policy, name="a model of unknown size", family=own or OTHER_FAMILY)


def policy_shape(path: str, like: Shape | None) -> Shape:
    found, has_config, name = _shape_at(path), _config_file(path) is not None, _parts_of(path)[-1]
    if not has_config and _QUANTISED.match(name):
        raise HilError("the model's path says that it is quantised, and so cannot be trained", _USE_BF16)
    if like and found is None and (size := _size_in(name)) and _of_size(size) != like:
        found = OTHER_FAMILY
    if isinstance(found, str) and found != QWEN3_5:
        if like:
            return replace(like, family=found, linear_attention=False)
        raise HilError(
            f"the model belongs to {found}, and only Qwen3.5 has a reference",
            "With --like SIZE, its options run on a Qwen3.5 stand-in. That checks the job only in part.",
        )
    if like is None and not has_config:
        if is_unexpanded(path) or is_unresolved(path):
            raise HilError("the model's path was not expanded by a shell", f"Add --like SIZE. Or: {PRINT_THE_CONFIG}")
        size = found.name if isinstance(found, Shape) else f"SIZE, for a Qwen3.5 of {', '.join(PUBLISHED)}"
        raise HilError("the model's path has no config.json here", f"Add --like {size}.")
    if like and isinstance(found, Shape) and (found.hidden, found.experts) != (like.hidden, like.experts):
        raise HilError(
            f"--like says {like.name}, and the model's {'config.json' if has_config else 'path'} says {found.name}",
            "Leave out --like." if has_config else f"Use --like {found.name}, or correct the path.",
        )
    shape = found if has_config else like
    assert isinstance(shape, Shape)
    return shape


def _shape_at(path: str) -> Shape | str | None:
    """A Qwen3.5 whose size is known, or else the model's family, or None if its path does not tell that either."""
    if file := _config_file(path):
        return _from_config(file)
    for part in reversed(_parts_of(path)):
        if family := _family_in(part):
            size = _size_in(part) if family == QWEN3_5 else None
            return _of_size(size) or (OTHER_FAMILY if size else family)
    return None


def _parts_of(path: str) -> list[str]:
    return re.split(r"[/\\]", path[-1000:].rstrip("/"))


def _size_in(name: str) -> str | None:
    """The first, as in 35B-A3B."""
    found = _SIZE_IN_A_NAME.search(name)
    return found and f"{found[1].replace('_', '.')}B"


def _config_file(path: str) -> Path | None:
    try:
        file = Path(path).expanduser() / "config.json"
        return file if file.is_file() else None
    except (OSError, RuntimeError):  # a name that is too long, or the home of a user who is not here
        return None


def _family_in(name: str) -> str | None:
    return next((family for family, pattern in _FAMILIES.items() if re.search(pattern, name.lower())), None)


def _of_size(size: str | None) -> Shape | None:
    return next((shape for key, shape in PUBLISHED.items() if size and size.upper() == key.partition("-")[0]), None)


def _from_config(file: Path) -> Shape | str:
    try:
        config = json.loads(read_text(file, "model's config"))
    except (ValueError, RecursionError):
        raise HilError("the model's config.json is not valid JSON", "Copy it again.") from None
    kind = config.get("model_type") if isinstance(config, dict) else None
    if not isinstance(kind, str):
        raise HilError("the model's config.json has no model_type", "Use the model's own config.json.")
    if config.get("quantization_config"):
        raise HilError("the model is quantised, and cannot be trained", _USE_BF16)
    if kind in MODEL_TYPES:
        return shape_of(config)
    named = (_family_in(text) for text in (file.parent.name, kind))  # Qwen2.5's type is qwen2
    return next((family for family in named if family and family != QWEN3_5), OTHER_FAMILY)


def shape_of(config: dict[str, Any]) -> Shape:
    text = config["text_config"] if isinstance(config.get("text_config"), dict) else {}

    def size(key: str, default: int | None = None) -> int:
        value = text.get(key, default)
        if type(value) is not int or not 1 <= value <= _MOST[key]:
            raise HilError(
                f"the model's config.json has no text_config.{key} from 1 to {_MOST[key]:,}",
                "Use the model's own config.json.",
            )
        return value

    has_experts, kinds = "moe" in config["model_type"], text.get("layer_types")
    shape = Shape(
        f"a Qwen3.5 of {count(size('num_hidden_layers'), 'layer')}",
        layers=size("num_hidden_layers"),
        hidden=size("hidden_size"),
        heads=size("num_attention_heads"),
        kv_heads=size("num_key_value_heads"),
        linear_key_heads=size("linear_num_key_heads"),
        linear_value_heads=size("linear_num_value_heads"),
        tied=bool(config.get("tie_word_embeddings", text.get("tie_word_embeddings"))),
        experts=size("num_experts") if has_experts else 0,
        expert_size=size("moe_intermediate_size") if has_experts else 0,
        mtp=bool(text.get("mtp_num_hidden_layers")),
        vocabulary=size("vocab_size", Shape.vocabulary),
        linear_attention=not isinstance(kinds, list) or "linear_attention" in kinds,
    )
    if shape.linear_value_heads > _MOST_VALUE_HEADS_PER_KEY * shape.linear_key_heads:
        raise HilError(
            f"the model has more than {_MOST_VALUE_HEADS_PER_KEY} value heads for each key head",
            "Use the model's own config.json.",
        )
    return next((each for each in PUBLISHED.values() if replace(shape, name=each.name) == each), shape)
