"""A case is a line of words, such as "moe fsdp2 2ranks packed ppo". This file has every word of both engines.

Each word stands for something that users vary. Together they give a spec (what to train) and a set-up (how).
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pytest

from ascend_hil.models.checkpoint import Checkpoint, ModelChoice
from ascend_hil.models.tiny import REAL_LINEAR_HEAD, TinyModel
from ascend_hil.ranks import RankModule
from ascend_hil.training.setups import (
    FLASH,
    MINDSPEED_OPTIONS,
    SDPA,
    EngineSetup,
    FsdpSetup,
    Layout,
    MegatronSetup,
    critic_overrides,
)
from ascend_hil.training.spec import AdamW, Lora, Mtp, Ppo, Router, TrainingSpec

# A word sets fields of TinyModel ("tiny"), TrainingSpec ("spec"), AdamW ("optimizer"), the engine's set-up ("setup")
# and Megatron's Layout ("layout"). Or it sets keys of verl's config: for the engine ("engine"), the model ("model"),
# the optimizer's class ("adam") and Megatron's override_transformer_config ("transformer").
Word = Mapping[str, Mapping[str, Any]]
Sections = dict[str, dict[str, Any]]  # the same, for all words of a case together

_SHARED_WORDS: dict[str, Word] = {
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
    "1rank": {},  # Megatron's default. FSDP has its own entry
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

_FSDP_WORDS: dict[str, Word] = {
    "fsdp1": {"setup": {"strategy": "fsdp"}},
    # Under FSDP2 torch takes a second a rank to plan AdamW's foreach calls, so only some cases keep that default.
    "fsdp2": {"setup": {"strategy": "fsdp2"}, "adam": {"foreach": False}},
    "foreach": {"adam": {"foreach": None}},
    "1rank": {"setup": {"ranks": 1}},
    "2ranks": {"setup": {"ranks": 2}},
    "3ranks": {"setup": {"ranks": 3}, "spec": {"lengths": (67, 9, 22, 13, 31, 18)}},  # most weights divide unevenly
    "4ranks": {"setup": {"ranks": 4}},
    "hybrid": {"engine": {"fsdp_size": 2}},
    "no_reshard": {"engine": {"reshard_after_forward": False}},
    "prefetch": {"engine": {"forward_prefetch": True}},
    "orig_params": {"engine": {"use_orig_params": True}},
    "eager_sync": {"engine": {"use_no_sync_for_gradient_accumulation": False}},
    "bf16_weights": {"engine": {"model_dtype": "bf16"}},
    "late_sync": {"engine": {"use_no_sync_for_gradient_accumulation": True}},
    "packed": {"setup": {"packed": True, "delta_rule": "per-sequence"}},
    "varlen_kernel": {"setup": {"delta_rule": "variable-length"}},
    "gathering_kernel": {"setup": {"delta_rule": "across-ranks"}},
    "stock_kernel": {"setup": {"delta_rule": "stock"}},
    "bucketed": {"engine": {"pad_to_length": True, "pad_to_length_bucket": 25}},
    "flash": {"setup": {"attention": FLASH}},
    "sdpa": {"setup": {"attention": SDPA}},
    "eager": {"setup": {"attention": "eager"}},
    "dynamic": {"setup": {"token_budget": 120}},  # in the second step, ranks want different numbers of micro-batches
    "recompute": {"setup": {"recompute": True}},
    "offload_policy": {"engine": {"offload_policy": True}},
    "offload_activations": {"model": {"enable_activation_offload": True}},
    "chunked_entropy": {"engine": {"entropy_from_logits_with_chunking": True, "entropy_from_logits_chunk_size": 32}},
    "recomputed_entropy": {"engine": {"entropy_checkpointing": True}},
    # Linear-attention layers need flash-linear-attention under Ulysses, so these models have none.
    "ulysses2": {"engine": {"ulysses_sequence_parallel_size": 2}, "tiny": {"attention_interval": 1}},
    "ulysses4": {"engine": {"ulysses_sequence_parallel_size": 4}, "tiny": {"attention_interval": 1}},
}

_RECOMPUTE = {"recompute_granularity": "full", "recompute_method": "uniform", "recompute_num_layers": 1}
# From verl's examples/grpo_trainer/run_qwen3_5_35b_megatron.sh, without the router's losses.
_PUBLISHED_FLAGS = _RECOMPUTE | MINDSPEED_OPTIONS | {"attention_backend": "auto", "moe_grouped_gemm": True}
_PUBLISHED_OPTIMIZER = {
    "optimizer_cpu_offload": True,
    "optimizer_offload_fraction": 1,
    "overlap_cpu_optimizer_d2h_h2d": True,
    "use_precision_aware_optimizer": True,
}
_MLP_OUTPUTS = [f"*.{owner}.linear_fc2" for owner in ("mlp", "shared_experts", "merger")]

_MEGATRON_WORDS: dict[str, Word] = {
    **{f"{axis}{size}": {"layout": {axis: size}} for axis in ("dp", "tp", "pp", "cp", "ep", "etp") for size in (2, 4)},
    "dp3": {"layout": {"dp": 3}, "spec": {"lengths": (67, 9, 22, 13, 31, 18)}},
    "overlap_gradients": {"engine": {"override_ddp_config": {"overlap_grad_reduce": True}}},
    "overlap_gathers": {
        "engine": {"override_ddp_config": {"overlap_grad_reduce": True, "overlap_param_gather": True}},
        "adam": {"overlap_param_gather": True},
    },
    "without_sp": {"layout": {"sequence_parallel": False}},
    "virtual_stages": {"layout": {"virtual_stages": 2}},
    "dynamic": {"setup": {"token_budget": 100}},
    "recompute": {"transformer": _RECOMPUTE},
    "mindspeed_mla": {"transformer": {"multi_latent_attention": True}},  # it patches that layer only if it is told
    "per_token_loss": {"transformer": {"calculate_per_token_loss": True}},
    "triton_l2norm": {"setup": {"left_out": ("use_naive_l2norm",)}},
    "chunked_entropy": {"engine": {"entropy_from_logits_with_chunking": True, "entropy_from_logits_chunk_size": 16}},
    "bucketed": {"engine": {"pad_to_length": True, "pad_to_length_bucket": 32}},
    "plain_optimizer": {"engine": {"use_distributed_optimizer": False}},
    "distributed": {"engine": {"use_dist_checkpointing": True}},
    "reshardable": {"engine": {"use_dist_checkpointing": True, "dist_ckpt_optim_fully_reshardable": True}},
    "published_flags": {"transformer": _PUBLISHED_FLAGS},
    "published_optimizer": {"adam": _PUBLISHED_OPTIMIZER},
    "published_recipe": {"transformer": _PUBLISHED_FLAGS, "adam": _PUBLISHED_OPTIMIZER, "setup": {"offload": True}},
    "router_losses": {"spec": {"router": Router(balance=0.1, z=0.01)}},
    "balance_loss": {"spec": {"router": Router(balance=0.1)}},
    "z_loss": {"spec": {"router": Router(z=0.01)}},
    "replay_r2": {"engine": {"router_replay": {"mode": "R2"}}},
    "replay_r3": {"spec": {"router": Router(replayed=True)}},
    "mtp_loaded": {"spec": {"mtp": Mtp()}, "tiny": {"mtp": True}},
    "mtp_trained": {"spec": {"mtp": Mtp(trained=True)}, "tiny": {"mtp": True}},
    "mtp_detached": {"spec": {"mtp": Mtp(trained=True, detached=True)}, "tiny": {"mtp": True}},
    "unfused_permute": {"transformer": {"moe_permute_fusion": False}},
    # Not on the routed experts, for which the reference has no adapters.
    "row_adapters": {"model": {"lora.target_modules": ["linear_proj", "out_proj", *_MLP_OUTPUTS]}},
    # Each of these turns a workaround off.
    "stock_betas": {"setup": {"betas_as_overrides": False}},
    "stock_merger": {"setup": {"exact_merger_gelu": False}},
    "stock_attention": {"setup": {"left_out": ("use_flash_attn",)}},
    "stock_balancing": {"setup": {"left_out": ("moe_router_load_balancing_type",)}},
    "stock_layers": {"setup": {"sized_row_layers": False}},
    "stock_mask": {"setup": {"left_out": ("attention_mask_type",)}},
    "stock_overlap": {"setup": {"left_out": ("moe_shared_expert_overlap",)}},
    "stock_rope": {"setup": {"left_out": ("rotary_scaling_factor",)}},
    "stock_permute": {"setup": {"left_out": ("moe_permute_fusion",)}},
}

# Older spellings, which stay because they are in the ids of checks. A new case uses the words on the right.
_ALIASES = {
    "one-rank": "1rank",
    "images": "pictures 1step",  # the second step would have videos
    "warm-up": "warm_up",
    "without-sp": "without_sp",
    "virtual-stages": "virtual_stages",
    "per-token-loss": "per_token_loss",
    "triton-l2norm": "triton_l2norm",
    "published-flags": "published_flags",
    "published-optimizer": "published_optimizer",
    "published-recipe": "published_recipe",
}


@dataclass(frozen=True)
class Case:
    tiny_spec: TrainingSpec  # with a tiny model, whatever --model says
    setup: Any  # an FsdpSetup or a MegatronSetup

    @property
    def overrides(self) -> list[str]:
        """For `python -m verl.trainer.main_ppo`."""
        return list(self.setup.overrides(self.tiny_spec))

    def spec(self, model: ModelChoice) -> TrainingSpec:
        """Uses the checkpoint that --model names, unless that has linear attention and the case must have none."""
        spec = self.tiny_spec
        if model.checkpoint and model.checkpoint.info.linear_attention and not spec.model.info.linear_attention:
            return spec
        chosen = model.choose(spec.model)
        if not isinstance(chosen, Checkpoint):
            return spec
        checkpoint = replace(chosen.in_stages(spec.model.info.layers), routed=spec.precision == "fp32")
        self.setup.require_suited(checkpoint.info)
        return replace(spec, model=checkpoint, pictures=spec.pictures and chosen.info.takes_pictures)


@dataclass(frozen=True)
class CriticCase(Case):
    """Its model and its engine are those of a critic."""

    @property
    def overrides(self) -> list[str]:
        return critic_overrides(super().overrides)


@dataclass(frozen=True)
class Backend:
    """All that a check needs of FSDP or Megatron: its cases and its rank programs."""

    words: Mapping[str, Word]
    make_setup: Callable[[Sections], EngineSetup]
    optimizer: AdamW
    programs: RankModule  # those in programs.py. `programs.of(module)` gives another module's

    def each_case(self, *lines: str, full: Sequence[str] = (), kind: type[Case] = Case) -> pytest.MarkDecorator:
        """Runs a check once for each line, as its `case`. The lines in `full` run only at that level."""
        cases = [*self.cases(*lines, kind=kind), *self.cases(*full, level="full", kind=kind)]
        return pytest.mark.parametrize("case", cases)

    def cases(self, *lines: str, level: str = "standard", kind: type[Case] = Case) -> list[Any]:
        """Parameters for a check, each marked with its level and its devices. The words before a `|` are its id."""
        parameters = []
        for line in lines:
            case = self.case_of(line.replace("|", " "), kind)
            marks = [pytest.mark.level(level), pytest.mark.devices(case.setup.ranks)]
            parameters.append(pytest.param(case, id="-".join(line.partition("|")[0].split()), marks=marks))
        return parameters

    def case_of(self, line: str, kind: type[Case] = Case) -> Case:
        """Later words win. `rows:9,22` gives the sequences' lengths. A word with `=` is a Hydra override."""
        words = " ".join(_ALIASES.get(word, word) for word in line.split()).split()
        sections: Sections = defaultdict(dict, tiny={"layers": 2, "attention_interval": 2})
        for word in words:
            for section, values in self._meaning(word).items():
                sections[section] |= values
        sections["setup"] |= {
            "engine_options": sections["engine"],
            "model_options": sections["model"],
            "optimizer_options": sections["adam"],
            "more_overrides": tuple(word for word in words if "=" in word),
        }
        optimizer = replace(self.optimizer, **sections["optimizer"])
        spec = TrainingSpec(TinyModel(**sections["tiny"]), optimizer=optimizer, **sections["spec"])
        return kind(spec, self.make_setup(sections))

    def _meaning(self, word: str) -> Word:
        if "=" in word:
            return {}
        if word.startswith("rows:"):
            return {"spec": {"lengths": tuple(map(int, word.removeprefix("rows:").split(",")))}}
        if word not in self.words:
            raise ValueError(f"a case has the unknown word {word!r}. Use one of: {' '.join(sorted(self.words))}")
        return self.words[word]


def _fsdp_setup(sections: Sections) -> FsdpSetup:
    return FsdpSetup(**sections["setup"])


def _megatron_setup(sections: Sections) -> MegatronSetup:
    """Data parallelism supplies the ranks that the experts need."""
    named = Layout(**sections["layout"])
    dp = max(named.dp, named.ep * named.etp // (named.tp * named.cp))
    return MegatronSetup(replace(named, dp=dp), transformer_options=sections["transformer"], **sections["setup"])


fsdp = Backend(_SHARED_WORDS | _FSDP_WORDS, _fsdp_setup, AdamW(), FsdpSetup.programs)
megatron = Backend(
    _SHARED_WORDS | _MEGATRON_WORDS, _megatron_setup, AdamW(decays_vectors=False), MegatronSetup.programs
)
