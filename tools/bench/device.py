"""A Qwen3.5 forward and backward on the simulated device, against the same model on plain CPU."""

import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from ascend_hil.paths import root

LIMIT = 1.3
ROUNDS = 40
BATCH = (4, 64)
# Tiny on purpose: the device's cost is per operator, so a larger model would flatter it.
SHAPE = {
    "vocab_size": 128,
    "hidden_size": 32,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "use_cache": False,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e4,
        "partial_rotary_factor": 0.25,
        "mrope_section": [2, 1, 1],
    },
}
KINDS = {
    "qwen3_5_text": {"intermediate_size": 64},
    "qwen3_5_moe_text": {
        "moe_intermediate_size": 16,
        "shared_expert_intermediate_size": 16,
        "num_experts": 4,
        "num_experts_per_tok": 2,
    },
}
NODE = {
    "profile": "benchmark",
    "soc_name": "Ascend910B3",
    "generation": "a2",
    "driver_version": "25.5.1",
    "cann_version": "9.0.0",
    "memory_total_mb": [65536],
    "memory_used_mb": [0],
}


def start_device() -> None:
    sys.path.insert(0, str(root() / "mocks" / "site"))
    import torch
    import torch_npu

    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        node = Path(folder, "node.json")
        node.write_text(json.dumps(NODE))
        os.environ |= {"ASCEND_HIL_SIM_NODE": str(node), "ASCEND_RT_VISIBLE_DEVICES": "0", "OMP_NUM_THREADS": "1"}
        torch_npu.npu.init()


def build(kind: str, device: str) -> tuple[Any, Any]:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **SHAPE, **KINDS[kind]), dtype=torch.float32)
    return model.to(device), torch.randint(model.config.vocab_size, BATCH).to(device)


def step(model: Any, tokens: Any) -> tuple[float, float]:
    """CPU seconds, of all threads, and the loss."""
    model.zero_grad()
    started = time.process_time()
    loss = model(input_ids=tokens, labels=tokens).loss
    loss.backward()
    return time.process_time() - started, loss.item()


def compare(kind: str) -> float:
    sides = [build(kind, device) for device in ("cpu", "npu")]
    cpu_loss, npu_loss = (step(*side)[1] for side in sides)
    if abs(cpu_loss - npu_loss) > 1e-4:
        sys.exit(f"{kind}: the loss is {npu_loss} on the device and {cpu_loss} on the CPU")
    rounds = [[step(*side)[0] for side in sides] for _ in range(ROUNDS)]  # in turns, so that both meet the same load
    cpu, npu = (statistics.median(seconds) for seconds in zip(*rounds, strict=True))
    print(f"{kind}: simulated npu {npu * 1e3:.1f} ms, CPU {cpu * 1e3:.1f} ms: {npu / cpu:.2f} times (limit {LIMIT})")
    return npu / cpu


def main() -> int:
    start_device()
    return int(max(map(compare, KINDS)) > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
