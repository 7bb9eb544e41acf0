"""How verl's FSDP engine is set up. Nothing here may change what training computes."""

from dataclasses import dataclass, field
from typing import Any, Literal

from suites.training.setups import EngineSetup

FLASH, SDPA = "flash_attention_2", "sdpa"


@dataclass(frozen=True)
class Setup(EngineSetup):
    ranks: int = 2
    strategy: Literal["fsdp", "fsdp2"] = "fsdp2"
    attention: str = FLASH
    recompute: bool = False  # gradient checkpointing
    delta_rule: Literal["stock", "per-sequence", "variable-length"] = "stock"  # see delta_rules.py
    model_options: dict[str, Any] = field(default_factory=dict)  # more fields of verl's HFModelConfig
    optimizer_options: dict[str, Any] = field(default_factory=dict)  # more arguments of torch's AdamW
