"""Sleep at level 2 discards the all-to-all's table of experts, which no update restores. Needs two NPUs.

VLLM_ASCEND_ENABLE_NZ=0 VLLM_ALLOW_INSECURE_SERIALIZATION=1 python vllm-ascend-deep-sleep-loses-expert-ids.py MOE_MODEL
"""

import sys
from typing import Any

from vllm import LLM


def expert_ids(worker: Any) -> Any:
    from vllm_ascend.ascend_forward_context import MoECommType
    from vllm_ascend.ops.fused_moe.moe_comm_method import get_moe_comm_method

    return get_moe_comm_method(MoECommType.ALLTOALL).token_dispatcher.expert_ids_per_ep_rank.tolist()


if __name__ == "__main__":
    small = {"max_model_len": 512, "max_num_seqs": 8, "kv_cache_memory_bytes": 256 << 20, "skip_mm_profiling": True}
    layout = {"tensor_parallel_size": 2, "enable_expert_parallel": True}
    plugin = {"enable_cpu_binding": False}
    engine = LLM(sys.argv[1], enable_sleep_mode=True, enforce_eager=True, additional_config=plugin, **layout, **small)
    before = engine.collective_rpc(expert_ids)
    engine.sleep(level=2)
    engine.wake_up()
    after = engine.collective_rpc(expert_ids)
    print(f"the table was {before[0]}, and is now {after[0]}")
    raise SystemExit(before != after)
