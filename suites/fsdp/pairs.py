"""The choices of the FSDP engine whose pairs level full trains. They come from the table of options."""

from pathlib import Path

from ascend_hil.options import OPERATIONS, OptionCoverage, load_options
from ascend_hil.training.pairs import Pairs, Row

_SHAPES = (("dense", "moe"), ("", "4layers"), ("1rank", "2ranks", "4ranks"), ("", "pictures"))
_BATCHING, _OFFLOAD = ("", "micro1", "dynamic"), ("", "offload", "offload_optimizer")
_CHUNKS, _BUCKETS = ("", "chunked_entropy"), ("", "bucketed")
# Every option that changes the FSDP engine's operations, and those that change its result the most.
WORDS_BY_OPTION: dict[str, Row] = {
    "model.lora_rank": ("", "lora"),
    "model.enable_gradient_checkpointing": ("", "recompute"),
    "model.enable_activation_offload": ("", "offload_activations"),
    "model.use_remove_padding": ("padded", "packed"),
    "model.use_fused_kernels": ("", "fused"),
    "model.override_config.attn_implementation": ("sdpa", "flash"),
    "actor.use_kl_loss": ("sft", "ppo"),
    "actor.strategy": ("fsdp1", "fsdp2 foreach"),
    "actor.ppo_micro_batch_size_per_gpu": _BATCHING,
    "actor.log_prob_micro_batch_size_per_gpu": _BATCHING,
    "actor.use_dynamic_bsz": _BATCHING,
    "actor.ppo_max_token_len_per_gpu": _BATCHING,
    "fsdp.mixed_precision.param_dtype": ("", "bf16"),
    "fsdp.param_offload": _OFFLOAD,
    "fsdp.optimizer_offload": _OFFLOAD,
    "fsdp.offload_policy": ("", "offload_policy"),
    "fsdp.reshard_after_forward": ("", "no_reshard"),
    "fsdp.fsdp_size": ("", "hybrid"),
    "fsdp.forward_prefetch": ("", "prefetch"),
    "fsdp.use_orig_params": ("", "orig_params"),
    "fsdp.ulysses_sequence_parallel_size": ("", "ulysses2"),
    "fsdp.entropy_from_logits_with_chunking": _CHUNKS,
    "fsdp.entropy_from_logits_chunk_size": _CHUNKS,
    "fsdp.entropy_checkpointing": ("", "recomputed_entropy"),
    "fsdp.use_no_sync_for_gradient_accumulation": ("", "late_sync"),
    "fsdp.pad_to_length": _BUCKETS,
    "fsdp.pad_to_length_bucket": _BUCKETS,
    "optim.clip_grad": ("", "unclipped"),
    "rollout.temperature": ("", "temperature"),
}
_NEEDS = {
    "ulysses2": {"packed", "flash"},
    "bucketed": {"packed"},
    "chunked_entropy": {"packed"},
    "hybrid": {"4ranks"},
    "offload_policy": {"fsdp2 foreach"},
    "orig_params": {"fsdp1"},
    "offload_activations": {"recompute"},
}
_NEVER_TOGETHER = (
    {"ulysses2", "1rank"},
    {"ulysses2", "4layers"},  # the word brings a model without linear attention
    {"fused", "chunked_entropy"},  # the fused head computes the entropy itself
    {"fused", "recomputed_entropy"},
    {"offload_policy", "orig_params"},
    # Known defects, each with a check of its own. The head of `moe` is untied, and that of `dense` is tied.
    {"fused", "fsdp2 foreach", "moe"},
    {"lora", "offload_activations"},
    {"dense", "1rank", "orig_params", "late_sync", "bf16"},
)


def _choices() -> tuple[Row, ...]:
    varied = [option for option in load_options().options if option.coverage is OptionCoverage.VARIED]
    required = {
        each.name for each in varied if each.reason == OPERATIONS and each.section in ("model", "actor", "fsdp")
    }
    names = [each.name for each in varied if each.name in required | WORDS_BY_OPTION.keys()]
    return (*_SHAPES, *dict.fromkeys(WORDS_BY_OPTION[name] for name in names))


PAIRS = Pairs(Path(__file__).with_suffix(".txt"), _choices(), _NEEDS, _NEVER_TOGETHER)
