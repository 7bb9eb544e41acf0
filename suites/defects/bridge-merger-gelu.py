"""The bridge's patch merger uses the tanh GELU, and transformers' the exact one.

Needs megatron-bridge, megatron-core, triton and transformers, on a CPU.
"""

import importlib.util
import sys

import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.transformer.identity_op import IdentityOp
from transformers.models.qwen3_5.modeling_qwen3_5 import Qwen3_5VisionConfig, Qwen3_5VisionPatchMerger

for package in ("", ".models", ".models.qwen_vl", ".models.qwen_vl.modelling_qwen3_vl"):
    name = f"megatron.bridge{package}"  # without its __init__, which needs Transformer Engine
    sys.modules[name] = importlib.util.module_from_spec(importlib.util.find_spec(name))  # type: ignore[arg-type]
configs, layers = (importlib.import_module(f"{name}.{module}") for module in ("transformer_config", "utils"))
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
parallel_state.initialize_model_parallel()

vision = Qwen3_5VisionConfig(depth=1, hidden_size=16, num_heads=2, out_hidden_size=16)
text = configs.Qwen3VLTransformerConfig(num_layers=1, hidden_size=16, num_attention_heads=2)
parts = layers.PatchMergerSubmodules(IdentityOp, IdentityOp, IdentityOp)
merger = layers.Qwen3VLVisionPatchMerger(configs.get_vision_model_config(vision, text), parts)

inputs = torch.linspace(-4, 4, 801)
error = (merger.activation_func(inputs) - Qwen3_5VisionPatchMerger(vision).act_fn(inputs)).abs().max().item()
print(f"the two mergers' activations differ by up to {error:.1e}")
raise SystemExit(error > 0)
