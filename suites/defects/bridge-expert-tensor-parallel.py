"""Megatron-Bridge de93536e compares a whole expert with one rank's part of it, and so cannot load at ETP above 1.

Release 0.4.0 mends it; verl's Ascend images pin this commit. Needs that bridge, megatron-core and triton, on a CPU.
"""

import importlib.util
import sys
from unittest.mock import MagicMock

import torch

for package in ("", ".models", ".models.qwen_vl", ".models.conversion"):
    name = f"megatron.bridge{package}"  # without its __init__, which needs Transformer Engine
    sys.modules[name] = importlib.util.module_from_spec(importlib.util.find_spec(name))  # type: ignore[arg-type]
for unused in ("conversion.model_bridge", "qwen_vl.modelling_qwen3_vl.model", "qwen_vl.qwen3_vl_provider"):
    sys.modules[f"megatron.bridge.models.{unused}"] = MagicMock()
bridge = importlib.import_module("megatron.bridge.models.qwen_vl.qwen3_vl_bridge")

published = torch.randn(4, 2 * 48, 64)  # experts, gate and up, hidden
for etp in (1, 2):
    layer = torch.nn.Module()
    layer.weight0 = torch.nn.Parameter(torch.empty(2 * 48 // etp, 64))  # this rank's part of expert 0
    mapping = bridge.ExpertMLPGateUpProjMapping("mlp.experts.linear_fc1.weight0", "mlp.experts.gate_up_proj")
    try:
        mapping.hf_to_megatron(published, layer)
    except ValueError as error:
        raise SystemExit(f"ETP={etp}: {error}") from None
    print(f"ETP={etp}: the expert loads")
