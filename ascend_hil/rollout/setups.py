"""A trainer and its rollout, as verl's Hydra overrides."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ascend_hil.models.toy import Toy
from ascend_hil.rollout.policies import DENSE, LORA, PolicyVersion, RolloutModel
from ascend_hil.rollout.prompts import CACHE_BLOCK
from ascend_hil.training.setups import ACTOR, MINDSPEED_OPTIONS, MODEL, ROLLOUT, delta_rule_options, override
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
        # Otherwise the cache takes half of the device: vllm-ascend 0.18 reads only the number of blocks.
        # CPU binding would move a shared node's interrupts.
        vllm = f"""kv_cache_memory_bytes={16 << 20} num_gpu_blocks_override=32 skip_mm_profiling=True
            additional_config.enable_cpu_binding=False additional_config.ascend_log_path='{scratch}'"""
        found = [*under(ROLLOUT, rollout), *under(f"+{ROLLOUT}.engine_kwargs.vllm", vllm)]
        if self.sharded_adapter:
            found.append(f"++{MODEL}.lora.fully_sharded_loras=True")
        return [f"trainer.n_gpus_per_node={self.tp}", *found]


@dataclass(frozen=True)
class RolloutSetup:
    engine: VllmSetup = VllmSetup()
    trainer: Literal["fsdp", "fsdp2", "megatron"] = "fsdp2"  # it has a rank on each of the engine's devices
    shared_memory: bool = False  # as on a node without IPC
    # Between updates: as verl chooses, which on Ascend is level 1; at level 2; or with free_cache_engine off.
    sleep: Literal["verl", "deep", "never"] = "verl"
    bucket_mib: int = 8  # several buckets, and each holds any tensor of the usual models
    sends_base: bool = True  # or the engine reads the checkpoint itself, and gets only adapters
    workaround: Literal["expert-ids", "square-experts"] | None = None  # see workarounds.py

    def overrides(self, scratch: Path) -> list[str]:
        trainer = _megatron(self.engine) if self.trainer == "megatron" else _fsdp(self.trainer)
        adapter = self.engine.adapter
        lora = f"lora_rank={adapter.rank} lora_alpha={adapter.alpha} lora.merge={self.engine.lora == 'merged'}"
        return [
            *self.engine.overrides(scratch),
            *trainer,
            *under(ACTOR, "ppo_micro_batch_size_per_gpu=1 use_torch_compile=False"),
            f"{ACTOR}.optim.total_training_steps=3",  # as verl's trainer would tell it
            *under(MODEL, lora if self.engine.lora else ""),
            f"{ROLLOUT}.checkpoint_engine.update_weights_bucket_megabytes={self.bucket_mib}",
            f"{ROLLOUT}.free_cache_engine={self.sleep != 'never'}",
            *([] if self.sends_base else [f"{ROLLOUT}.load_format=safetensors"]),
        ]


def under(section: str, settings: str) -> list[str]:
    """One override for each word of `settings`. A quoted path stays one word, and keeps its quotes for Hydra."""
    return [f"{section}.{setting}" for setting in re.findall(r"(?:'[^']*'|\S)+", settings)]


def ascend_megatron_overrides(engine: str, model: str) -> list[str]:
    """As verl's Qwen3.5 recipe for Ascend. The arguments are the two sections of the config."""
    mindspeed = (MINDSPEED_OPTIONS | delta_rule_options()).items()
    return [
        f"{model}.use_remove_padding=False",
        *under(f"++{engine}", "use_mbridge=True vanilla_mbridge=False use_remove_padding=False"),
        *(override(f"{engine}.override_transformer_config.{name}", value) for name, value in mindspeed),
    ]


def _fsdp(strategy: str) -> list[str]:
    return under(ACTOR, f"strategy={strategy} fsdp_config.use_torch_compile=False")


def _megatron(engine: VllmSetup) -> list[str]:
    section = f"{ACTOR}.megatron"
    layout = f"""tensor_model_parallel_size={engine.tp} expert_model_parallel_size={engine.tp if engine.ep else 1}
        expert_tensor_parallel_size=1"""
    return ["model_engine=megatron", *under(section, layout), *ascend_megatron_overrides(section, MODEL)]
