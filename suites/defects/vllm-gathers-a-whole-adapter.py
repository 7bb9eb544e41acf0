"""With LoRA and TP, vLLM gives the adapter's second half an input that is TP times too wide.

Needs two NPUs of type A3, or A2: on A5 the engine stops earlier, for want of LoRA kernels.

VLLM_ASCEND_ENABLE_NZ=0 python vllm-gathers-a-whole-adapter.py QWEN3_5_MODEL

With `sharded` as a second argument, the engine starts. Take care on a shared node: in vllm-ascend issue 16586, an
engine that got past the start hung its devices while decoding.
"""

import sys

from vllm import LLM

if __name__ == "__main__":
    small = {"max_model_len": 256, "max_num_seqs": 8, "kv_cache_memory_bytes": 256 << 20, "skip_mm_profiling": True}
    lora = {"enable_lora": True, "max_lora_rank": 8, "fully_sharded_loras": "sharded" in sys.argv[2:]}
    plugin = {"enable_cpu_binding": False}
    LLM(sys.argv[1], tensor_parallel_size=2, enforce_eager=True, additional_config=plugin, **lora, **small)
    print("the engine has started")
