"""verl 0.9.1 on an NPU: the FSDP engine cuts Qwen3-VL-MoE's experts along the wrong axis when it exports them.

verl/models/transformers/npu_patch.py replaces the experts with a class that holds (experts, hidden, 2 x size).
`unfuse_moe_params` in verl/workers/engine/fsdp/utils.py takes every such tensor for (experts, 2 x size, hidden).

Needs verl, transformers and a CPU; it calls no operator of torch_npu. Exits 1 while the defect is there.
"""

import sys
from types import ModuleType, SimpleNamespace

from verl.workers.engine.fsdp.utils import unfuse_moe_params

sys.modules.setdefault("torch_npu", ModuleType("torch_npu"))
from verl.models.transformers.npu_patch import NPUQwen3VLMoeTextExperts  # noqa: E402

HIDDEN, SIZE = 2048, 768  # as in Qwen3-VL-30B-A3B
config = SimpleNamespace(num_experts=1, hidden_size=HIDDEN, moe_intermediate_size=SIZE, hidden_act="silu")
held = NPUQwen3VLMoeTextExperts(config).named_parameters("model.language_model.layers.0.mlp.experts")
sent = {name.split(".")[-2]: tuple(tensor.shape) for name, tensor in unfuse_moe_params(held, "qwen3_vl_moe")}
wanted = {"gate_proj": (SIZE, HIDDEN), "up_proj": (SIZE, HIDDEN), "down_proj": (HIDDEN, SIZE)}
print(f"sent {sent}\nfor  {wanted}")
sys.exit(any(wanted.get(name, shape) != shape for name, shape in sent.items()))
