"""What both of verl's engines let a user set. Nothing here may change what training computes."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class EngineSetup:
    packed: bool = False
    micro_batch: int = 2  # sequences
    token_budget: int | None = None  # for each micro-batch; it turns dynamic batching on
    offload: bool = False  # weights and optimizer stay on the host between calls
    engine_options: dict[str, Any] = field(default_factory=dict)  # more fields of verl's config for the engine

    @property
    def engine_fields(self) -> dict[str, Any]:
        """Batching, offload and the further options, as verl's engine configs name them."""
        return {
            "use_dynamic_bsz": self.token_budget is not None,
            "max_token_len_per_gpu": self.token_budget,
            "infer_max_token_len_per_gpu": self.token_budget,
            "micro_batch_size_per_gpu": self.micro_batch,
            "infer_micro_batch_size_per_gpu": self.micro_batch,
            "param_offload": self.offload,
            "optimizer_offload": self.offload,
            **self.engine_options,
        }
