"""At level full, every two choices that can go together do so in some case of pairs.txt.

The choices come from the table of options. `python -m tools.options` adds the cases that a new one needs, and keeps
the others, as their words are the ids of checks.
"""

import functools
import random
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

from ascend_hil.options import OPERATIONS, Coverage, load_options

FILE = Path(__file__).with_suffix(".txt")
PAIRS = tuple(FILE.read_text().splitlines())

Row = tuple[str, ...]  # a choice for each axis. "" leaves the default
Pair = tuple[tuple[int, str], tuple[int, str]]

_SHAPES = (("dense", "moe"), ("", "4layers"), ("1rank", "2ranks", "4ranks"), ("", "pictures"))
_BATCHING, _OFFLOAD = ("", "micro1", "dynamic"), ("", "offload")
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
# Without these, verl refuses the word or ignores it.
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
_DRAWN = 3000


def _choices() -> tuple[Row, ...]:
    varied = [option for option in load_options().options if option.coverage is Coverage.VARIED]
    required = {
        each.name for each in varied if each.reason == OPERATIONS and each.section in ("model", "actor", "fsdp")
    }
    names = [each.name for each in varied if each.name in required | WORDS_BY_OPTION.keys()]
    return (*_SHAPES, *dict.fromkeys(WORDS_BY_OPTION[name] for name in names))


CHOICES = _choices()


def missing_pairs(lines: Sequence[str]) -> set[Pair]:
    rows = [
        tuple(next((word for word in axis if word and f" {word} " in f" {line} "), "") for axis in CHOICES)
        for line in lines
    ]
    return set().union(*_candidates().values()).difference(*map(_pairs_of, rows))


def completed(lines: Sequence[str]) -> list[str]:
    """Each new case is the candidate that has the most of the missing pairs."""
    missing, added = missing_pairs(lines), []
    while missing:
        row, pairs = max(_candidates().items(), key=lambda candidate: len(candidate[1] & missing))
        missing -= pairs
        added.append(" ".join(filter(None, row)))
    return [*lines, *added]


@functools.cache
def _candidates() -> dict[Row, set[Pair]]:
    """So many are drawn that they hold every pair which is possible."""
    draws, found = random.Random(0), dict[Row, set[Pair]]()
    while len(found) < _DRAWN:
        drawn = [draws.choice(axis) for axis in CHOICES]
        needed = {need for word in drawn for need in _NEEDS.get(word, ())}
        row = tuple(min(needed.intersection(axis), default=word) for axis, word in zip(CHOICES, drawn, strict=True))
        if not any(words <= set(row) for words in _NEVER_TOGETHER):
            found[row] = _pairs_of(row)
    return found


def _pairs_of(row: Row) -> set[Pair]:
    return set(combinations(enumerate(row), 2))
