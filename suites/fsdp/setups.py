"""How verl's FSDP engine is set up. Nothing here may change what training computes."""

from dataclasses import dataclass, field
from typing import Any, Literal

FLASH, SDPA = "flash_attention_2", "sdpa"


@dataclass(frozen=True)
class Setup:
    ranks: int = 2
    strategy: Literal["fsdp", "fsdp2"] = "fsdp2"
    attention: str = FLASH
    packed: bool = False
    micro_batch: int = 2  # sequences
    token_budget: int | None = None  # for each micro-batch; it turns dynamic batching on
    recompute: bool = False  # gradient checkpointing
    offload: bool = False  # weights and optimizer rest on the host between calls
    delta_rule: Literal["stock", "per-sequence", "variable-length"] = "stock"  # see delta_rules.py
    engine_options: dict[str, Any] = field(default_factory=dict)  # more fields of verl's FSDPEngineConfig
    model_options: dict[str, Any] = field(default_factory=dict)  # more fields of verl's HFModelConfig
    optimizer_options: dict[str, Any] = field(default_factory=dict)  # more arguments of torch's AdamW
