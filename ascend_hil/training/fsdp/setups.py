"""How verl's FSDP engine is set up. Nothing here may change what training computes."""

from dataclasses import dataclass
from typing import Literal

from ascend_hil.training.setups import ACTOR, MODEL, REF, EngineSetup, Options
from ascend_hil.training.spec import TrainingSpec

FLASH, SDPA = "flash_attention_2", "sdpa"


@dataclass(frozen=True)
class FsdpSetup(EngineSetup):
    ranks: int = 2
    strategy: Literal["fsdp", "fsdp2"] = "fsdp2"
    attention: str = FLASH
    recompute: bool = False  # gradient checkpointing
    delta_rule: Literal["stock", "per-sequence", "variable-length", "across-ranks"] = "stock"  # see delta_rules.py

    def _engine(self, spec: TrainingSpec) -> Options:
        engine = {
            "use_torch_compile": False,  # as in verl's Ascend recipes
            "param_offload": self.offload,
            "optimizer_offload": self.offload,
            **({"mixed_precision.param_dtype": "fp32"} if spec.precision == "fp32" else {}),  # bf16 is the default
            **self.engine_options,
        }
        fused = self.model_options.get("use_fused_kernels", False)  # they never hold the whole distribution
        return {
            "trainer.n_gpus_per_node": self.ranks,
            MODEL: self._model(spec),
            ACTOR: {"strategy": self.strategy, "calculate_sum_pi_squared": not fused, "optim": self._optimizer(spec)},
            f"{ACTOR if spec.trains else REF}.fsdp_config": engine,
        }

    def _model(self, spec: TrainingSpec) -> Options:
        lora = spec.lora
        return {
            "override_config.attn_implementation": self.attention,
            "enable_gradient_checkpointing": self.recompute,
            **({"lora_rank": lora.rank, "lora_alpha": lora.alpha, "exclude_modules": ".*visual.*"} if lora else {}),
        }

    def _optimizer(self, spec: TrainingSpec) -> Options:
        adam = spec.optimizer
        by_count = {"lr_warmup_steps": adam.warm_up_steps}
        by_share = {"lr_warmup_steps_ratio": adam.warm_up_steps / adam.total_steps}
        return {
            "lr_scheduler_type": adam.schedule,
            **(by_count if adam.schedule == "cosine" else by_share),  # so that both ways get used
            "min_lr_ratio": adam.floor,
            "override_optimizer_config": {"eps": adam.epsilon, **self.optimizer_options},
        }
