"""A trainer and its rollout, as verl's Hydra overrides."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ascend_hil.models.toy import Toy
from ascend_hil.rollout.policies import DENSE, LORA, PolicyVersion, RolloutModel
from ascend_hil.rollout.prompts import CACHE_BLOCK
from ascend_hil.training.setups import MINDSPEED_OPTIONS, delta_rule_options
from ascend_hil.training.spec import Lora

VERSIONS = (1, 2)  # of the weights, one for each update
TOYS_BUCKET_MIB = 64  # it holds any tensor of another family's toy, whose heads have their published widths


@dataclass(frozen=True)
class VllmSetup:
    """All that decides which tensors an inference engine holds, and how it computes."""

    model: RolloutModel | Toy = DENSE
    tp: int = 1
    ep: bool = False
    lora: Literal["merged", "adapter"] | None = None
    sharded_adapter: bool = False  # each rank holds a part of both halves, and not only of one
    graphs: bool = False
    nz: bool = False  # the vendor's private layout of weights
    adapter: Lora = LORA

    def policy(self, version: int) -> PolicyVersion:
        return PolicyVersion(self.model, version, self.lora is not None, self.adapter)

    @property
    def environment(self) -> dict[str, str]:
        return {"VLLM_ASCEND_ENABLE_NZ": "2" if self.nz else "0"}  # 2 converts bf16 weights too

    def overrides(self, scratch: Path) -> list[str]:
        rollout = f"""name=vllm tensor_model_parallel_size={self.tp} expert_parallel_size={self.tp if self.ep else 1}
            enforce_eager={not self.graphs} max_model_len={2 * CACHE_BLOCK} max_num_batched_tokens={CACHE_BLOCK}
            max_num_seqs=8 log_prob_micro_batch_size_per_gpu=1"""
        # Otherwise the cache takes half of the device: vllm-ascend 0.18 heeds only the number of blocks.
        # CPU binding would move a shared node's interrupts.
        vllm = f"""kv_cache_memory_bytes={16 << 20} num_gpu_blocks_override=32 skip_mm_profiling=True
            additional_config.enable_cpu_binding=False additional_config.ascend_log_path='{scratch}'"""
        return [
            f"trainer.n_gpus_per_node={self.tp}",
            *under("actor_rollout_ref.rollout", rollout),
            *under("+actor_rollout_ref.rollout.engine_kwargs.vllm", vllm),
            *["++actor_rollout_ref.model.lora.fully_sharded_loras=True"] * self.sharded_adapter,
        ]


@dataclass(frozen=True)
class RolloutSetup:
    engine: VllmSetup = VllmSetup()
    trainer: Literal["fsdp", "fsdp2", "megatron"] = "fsdp2"  # it has a rank on each of the engine's devices
    shared_memory: bool = False  # as on a node without IPC
    # Between updates: as verl chooses, which on Ascend is level 1; at level 2; or with free_cache_engine off.
    sleep: Literal["verl", "deep", "never"] = "verl"
    bucket_mib: int = 8  # several buckets, and each holds any tensor of the usual models
    sends_base: bool = True  # or the engine reads the checkpoint itself, and gets only adapters

    def overrides(self, scratch: Path) -> list[str]:
        trainer = _megatron(self.engine) if self.trainer == "megatron" else _fsdp(self.trainer)
        adapter = self.engine.adapter
        lora = f"lora_rank={adapter.rank} lora_alpha={adapter.alpha} lora.merge={self.engine.lora == 'merged'}"
        return [
            *self.engine.overrides(scratch),
            *trainer,
            *under("actor_rollout_ref.actor", "ppo_micro_batch_size_per_gpu=1 use_torch_compile=False"),
            "actor_rollout_ref.actor.optim.total_training_steps=3",  # as verl's trainer would tell it
            *under("actor_rollout_ref.model", lora if self.engine.lora else ""),
            f"actor_rollout_ref.rollout.checkpoint_engine.update_weights_bucket_megabytes={self.bucket_mib}",
            f"actor_rollout_ref.rollout.free_cache_engine={self.sleep != 'never'}",
            *([] if self.sends_base else ["actor_rollout_ref.rollout.load_format=safetensors"]),
        ]


def under(section: str, settings: str) -> list[str]:
    return [f"{section}.{setting}" for setting in _words(settings)]


def _words(settings: str) -> list[str]:
    """A quoted path stays one word, and keeps its quotes for Hydra."""
    return re.findall(r"(?:'[^']*'|\S)+", settings)


def _fsdp(strategy: str) -> list[str]:
    return under("actor_rollout_ref.actor", f"strategy={strategy} fsdp_config.use_torch_compile=False")


def _megatron(engine: VllmSetup) -> list[str]:
    """As verl's Qwen3.5 recipe for Ascend."""
    layout = f"""tensor_model_parallel_size={engine.tp} expert_model_parallel_size={engine.tp if engine.ep else 1}
        expert_tensor_parallel_size=1 use_mbridge=True vanilla_mbridge=False use_remove_padding=False"""
    mindspeed = " ".join(f"{name}={value}" for name, value in (MINDSPEED_OPTIONS | delta_rule_options()).items())
    return [
        "model_engine=megatron",
        "actor_rollout_ref.model.use_remove_padding=False",
        *under("actor_rollout_ref.actor.megatron", layout),
        *under("++actor_rollout_ref.actor.megatron.override_transformer_config", mindspeed),
    ]
