"""An MoE engine that wakes without an update has its experts transposed. Needs one NPU.

VLLM_ASCEND_ENABLE_NZ=0 VLLM_ALLOW_INSECURE_SERIALIZATION=1 python vllm-ascend-wake-transposes-experts.py MOE_MODEL
"""

import sys
from typing import Any

from vllm import LLM


def expert_shapes(worker: Any) -> list[list[int]]:
    weights = worker.model_runner.get_model().named_parameters()
    return [list(weight.shape) for name, weight in weights if name.endswith(("w13_weight", "w2_weight"))][:2]


if __name__ == "__main__":
    small = {"max_model_len": 512, "max_num_seqs": 8, "kv_cache_memory_bytes": 256 << 20, "skip_mm_profiling": True}
    plugin = {"enable_cpu_binding": False}
    engine = LLM(sys.argv[1], enable_sleep_mode=True, enforce_eager=True, additional_config=plugin, **small)
    [before] = engine.collective_rpc(expert_shapes)
    engine.sleep(level=1)
    engine.wake_up()
    [after] = engine.collective_rpc(expert_shapes)
    print(f"the first layer's experts fell asleep as {before}, and woke as {after}")
    raise SystemExit(before != after)
