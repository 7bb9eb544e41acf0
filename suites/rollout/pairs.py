"""The choices of a trainer and its rollout whose pairs level full updates."""

from dataclasses import replace
from pathlib import Path

from ascend_hil.rollout.policies import DENSE, MOE
from ascend_hil.rollout.setups import RolloutSetup, VllmSetup
from ascend_hil.training.pairs import Pairs

PAIRS = Pairs(
    Path(__file__).with_suffix(".txt"),
    axes=[
        ("dense", "moe"),
        ("fsdp2", "fsdp", "megatron"),
        ("", "tp2"),
        ("", "ep2"),
        ("", "merged", "adapter"),
        ("", "shm"),
        ("", "deep-sleep", "awake"),
    ],
    needs={"ep2": {"moe", "tp2"}},
    never_together=[
        {"adapter", "deep-sleep"},  # verl sends the base model only once, and so never discards it
        # Known defects, each with a check of its own.
        *({"megatron", "merged"}, {"megatron", "adapter"}, {"moe", "adapter"}, {"ep2", "deep-sleep"}),
    ],
)


def setup_of(line: str) -> RolloutSetup:
    words = line.split()
    tp = 2 if "tp2" in words else 1
    model = MOE if "moe" in words else DENSE
    engine = VllmSetup(model, tp, ep="ep2" in words, lora="merged" if "merged" in words else None)
    if "adapter" in words:
        model = replace(model, head_scale=2 * tp)
        engine = replace(engine, model=model, lora="adapter", sharded_adapter=tp > 1)
    return RolloutSetup(
        engine,
        trainer="megatron" if "megatron" in words else "fsdp" if "fsdp" in words else "fsdp2",
        shared_memory="shm" in words,
        sleep="deep" if "deep-sleep" in words else "never" if "awake" in words else "verl",
        bucket_mib=RolloutSetup().bucket_mib * model.head_scale,
    )
