"""The choices of the Megatron engine whose pairs level full trains. All are in fp32: see test_training.py."""

from itertools import combinations
from pathlib import Path

from ascend_hil.training.pairs import Pairs

_LAYOUT = ("dp2", "tp2", "pp2", "cp2")
_OPTIONAL = (
    *_LAYOUT,
    *("ep2", "recompute", "per-token-loss", "images", "temperature", "mtp_loaded", "lora row_adapters merged"),
)
_REPLAYS = ("replay_r2", "replay_r3")

PAIRS = Pairs(
    Path(__file__).with_suffix(".txt"),
    axes=[
        ("dense", "moe"),
        ("padded", "packed"),
        ("sft", "ppo"),
        ("", "micro1", "dynamic"),
        ("", "offload", "offload_optimizer"),
        ("", *_REPLAYS),
        *(("", word) for word in _OPTIONAL),
    ],
    # With padded rows, verl refuses the loss per token, and context parallelism and replay meet known defects.
    needs={
        "ep2": {"moe"},
        **{word: {"packed"} for word in ("cp2", "per-token-loss")},
        **{replay: {"moe", "packed", "ppo"} for replay in _REPLAYS},
    },
    never_together=[*map(set, combinations(_LAYOUT, 3))],  # four devices are enough
)
