"""An engine with LoRA does not start on a model that has shared experts. Needs one NPU.

VLLM_ASCEND_ENABLE_NZ=0 python vllm-ascend-lora-refuses-shared-experts.py QWEN3_5_MOE_MODEL
"""

import sys

from vllm import LLM

if __name__ == "__main__":
    small = {"max_model_len": 256, "max_num_seqs": 8, "kv_cache_memory_bytes": 256 << 20, "skip_mm_profiling": True}
    LLM(sys.argv[1], enforce_eager=True, additional_config={"enable_cpu_binding": False}, enable_lora=True, **small)
    print("the engine has started")
