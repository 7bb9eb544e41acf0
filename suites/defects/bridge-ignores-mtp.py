"""Megatron-Bridge de93536e maps no tensor of Qwen3.5's MTP head, so that head is neither loaded nor exported.

verl accepts `mtp.enable` all the same. Needs that bridge, megatron-core and triton, on a CPU.
"""

import importlib.util
import sys
from unittest.mock import MagicMock

for package in ("", ".models", ".models.qwen_vl", ".models.conversion"):
    name = f"megatron.bridge{package}"  # without its __init__, which needs Transformer Engine
    sys.modules[name] = importlib.util.module_from_spec(importlib.util.find_spec(name))  # type: ignore[arg-type]
for unused in ("modelling_qwen3_vl.model", "qwen3_vl_provider", "qwen35_vl_provider"):
    sys.modules[f"megatron.bridge.models.qwen_vl.{unused}"] = MagicMock()
base = type("Bridge", (), {"register_bridge": lambda **_: lambda bridge: bridge})
sys.modules["megatron.bridge.models.conversion.model_bridge"] = MagicMock(MegatronModelBridge=base)
bridges = importlib.import_module("megatron.bridge.models.qwen_vl.qwen35_vl_bridge")

registry = bridges.Qwen35VLBridge().mapping_registry()
mapped = {name: bool(registry.hf_to_megatron_lookup(name)) for name in ("lm_head.weight", "mtp.fc.weight")}
print(f"whether a published tensor has a place in Megatron: {mapped}")
raise SystemExit(not all(mapped.values()))
