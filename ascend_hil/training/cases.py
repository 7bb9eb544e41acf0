"""Cases are written as words, each for something that users vary. A case is Hydra overrides, a model and batches."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pytest

from ascend_hil.errors import Cause, Excuse, Unmet
from ascend_hil.models.checkpoint import Checkpoint, ModelChoice
from ascend_hil.models.tiny import REAL_LINEAR_HEAD, TinyModel
from ascend_hil.training.spec import AdamW, Lora, Ppo, TrainingSpec

# A word sets fields of TinyModel ("tiny"), TrainingSpec ("spec"), AdamW ("optimizer") and the engine's set-up
# ("setup"), or keys of verl's config for the engine ("engine"), the model ("model") and the optimizer's class ("adam").
Word = Mapping[str, Mapping[str, Any]]

_ULYSSES = "ulysses_sequence_parallel_size"

WORDS: dict[str, Word] = {
    # The model. It has one layer of each kind unless a word says otherwise: linear layers take most of the time.
    "dense": {"tiny": {"tied": True}},
    "moe": {"tiny": {"experts": 4}},
    "8experts": {"tiny": {"experts": 8}},
    "untied": {"tiny": {"tied": False}},
    "4layers": {"tiny": {"layers": 4, "attention_interval": 4}},
    "no_linear_attention": {"tiny": {"layers": 1, "attention_interval": 1}},
    "real_heads": {"tiny": {"linear_head": REAL_LINEAR_HEAD}},
    "4linear_heads": {"tiny": {"linear_key_heads": 4}},
    "1kv_head": {"tiny": {"kv_heads": 1}},
    "4kv_heads": {"tiny": {"kv_heads": 4}},
    "published": {"tiny": {"mtp": True, "files": 3}},
    # The batches.
    "1step": {"spec": {"steps": 1}},
    "2rows": {"spec": {"lengths": (37, 13)}},
    "4rows": {"spec": {"lengths": (67, 9, 22, 13)}},
    "equal_rows": {"spec": {"lengths": (24,) * 4}},
    "short_rows": {"spec": {"lengths": (2, 3, 19, 2, 5, 2, 4, 3)}},  # most are shorter than the convolution
    "empty_responses": {"spec": {"empty_responses": (0, 1, 3)}},  # the first two fill a micro-batch
    "long_row": {"spec": {"lengths": (2100, 9, 22, 13)}},
    "pictures": {"spec": {"pictures": True}},
    "temperature": {"spec": {"temperatures": (0.7,)}},
    "temperatures": {"spec": {"temperatures": (0.7, 1.0, 1.3)}},
    # What is computed.
    "bf16": {"spec": {"precision": "bf16"}, "tiny": {"experts_per_token": 4}},  # see MOE_UNROUTED
    "sft": {"spec": {"ppo": None}},
    "ppo": {"spec": {"ppo": Ppo()}},
    "ppo_seq_mean": {"spec": {"ppo": Ppo(mean="seq-mean-token-mean", weighted=True)}},
    "ppo_seq_sum": {"spec": {"ppo": Ppo(mean="seq-mean-token-sum")}},
    "forward_only": {"spec": {"trains": False, "ppo": Ppo()}},  # the reference policy
    "lora": {"spec": {"lora": Lora()}},
    "unclipped": {"optimizer": {"clip": 1e3}},
    "cosine": {"optimizer": {"schedule": "cosine"}},
    "warm_up": {"optimizer": {"warm_up_steps": 2}, "spec": {"steps": 3}},
    # How it is computed.
    "padded": {},
    "packed": {"setup": {"packed": True}},
    "micro1": {"setup": {"micro_batch": 1}},
    "micro4": {"setup": {"micro_batch": 4}},
    "micro8": {"setup": {"micro_batch": 8}},
    "offload": {"setup": {"offload": True}},
    "offload_optimizer": {"engine": {"optimizer_offload": True}},
    "merged": {"model": {"lora": {"merge": True}}},
    "fused": {"model": {"use_fused_kernels": True, "fused_kernel_options": {"impl_backend": "torch"}}},
}


@dataclass(frozen=True)
class Case:
    tiny_spec: TrainingSpec
    setup: Any  # of either engine

    @property
    def overrides(self) -> list[str]:
        """For `python -m verl.trainer.main_ppo`."""
        return list(self.setup.overrides(self.tiny_spec))

    def spec(self, model: ModelChoice) -> TrainingSpec:
        """With the user's checkpoint, unless that has linear attention and the case needs a model without."""
        if model.checkpoint and model.checkpoint.info.linear_attention > self.tiny_spec.model.info.linear_attention:
            return self.tiny_spec
        spec = with_users_model(self.tiny_spec, model)
        require_divisible("attention heads", spec.model.info.heads, self.setup.engine_options.get(_ULYSSES, 1))
        return spec


def with_users_model(spec: TrainingSpec, model: ModelChoice) -> TrainingSpec:
    chosen = model.choose(spec.model)
    if not isinstance(chosen, Checkpoint):
        return spec
    checkpoint = dataclasses.replace(chosen.in_stages(spec.model.info.layers), routed=spec.precision == "fp32")
    return dataclasses.replace(spec, model=checkpoint, pictures=spec.pictures and chosen.info.takes_pictures)


def require_divisible(what: str, amount: int, ranks: int) -> None:
    if amount % ranks:
        cause = f"this layout divides the {what} by {ranks}, and the checkpoint has {amount}"
        raise Unmet(cause, "Give --model another checkpoint.", Excuse(Cause.MODEL_UNSUITED))


@dataclass(frozen=True)
class Notation:
    """One engine's words, and how its Setup is made from the parts that they set."""

    words: Mapping[str, Word]
    setup: Callable[[dict[str, dict[str, Any]]], Any]
    optimizer: AdamW

    def case_of(self, words: str) -> Case:
        """Later words win. `rows:9,22` gives the sequences' lengths. A word with `=` is a Hydra override."""
        parts: dict[str, dict[str, Any]] = defaultdict(dict, tiny={"layers": 2, "attention_interval": 2})
        for word in (word for word in words.split() if "=" not in word):
            for part, values in self._meaning(word).items():
                parts[part] |= values
        parts["setup"] |= {
            "engine_options": parts["engine"],
            "model_options": parts["model"],
            "optimizer_options": parts["adam"],
            "more_overrides": tuple(word for word in words.split() if "=" in word),
        }
        optimizer = dataclasses.replace(self.optimizer, **parts["optimizer"])
        return Case(TrainingSpec(TinyModel(**parts["tiny"]), optimizer=optimizer, **parts["spec"]), self.setup(parts))

    def cases(self, *lines: str, level: str = "standard") -> list[Any]:
        """Parameters for a check, each marked with its level and its devices. The words before a `|` are its id."""
        return [
            pytest.param(
                case,
                id="-".join(line.partition("|")[0].split()),
                marks=[pytest.mark.level(level), pytest.mark.devices(case.setup.ranks)],
            )
            for line in lines
            for case in [self.case_of(line.replace("|", " "))]
        ]

    def _meaning(self, word: str) -> Word:
        if word.startswith("rows:"):
            return {"spec": {"lengths": tuple(map(int, word.removeprefix("rows:").split(",")))}}
        if word not in self.words:
            raise ValueError(f"a case has the unknown word {word!r}. Use one of: {' '.join(sorted(self.words))}")
        return self.words[word]
