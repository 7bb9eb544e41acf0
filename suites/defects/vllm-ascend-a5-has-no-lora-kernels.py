"""On A5, an engine with LoRA calls kernels that vllm-ascend's build for that chip leaves out. Needs one NPU.

VLLM_ASCEND_ENABLE_NZ=0 python vllm-ascend-a5-has-no-lora-kernels.py QWEN3_5_MODEL 8

With a rank of 128, vllm-ascend computes with torch, and the engine starts.
"""

import sys

from vllm import LLM

if __name__ == "__main__":
    small = {"max_model_len": 256, "max_num_seqs": 8, "kv_cache_memory_bytes": 256 << 20, "skip_mm_profiling": True}
    lora = {"enable_lora": True, "max_lora_rank": int(sys.argv[2])}
    LLM(sys.argv[1], enforce_eager=True, additional_config={"enable_cpu_binding": False}, **lora, **small)
    print("the engine has started")
