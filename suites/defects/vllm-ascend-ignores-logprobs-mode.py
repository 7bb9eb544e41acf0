"""vllm-ascend builds its sampler without logprobs_mode, so log-probs lack the temperature. Needs one NPU.

VLLM_ASCEND_ENABLE_NZ=0 python vllm-ascend-ignores-logprobs-mode.py QWEN3_5_MODEL
"""

import sys

from vllm import LLM, SamplingParams

if __name__ == "__main__":
    small = {"max_model_len": 256, "max_num_seqs": 8, "kv_cache_memory_bytes": 256 << 20, "skip_mm_profiling": True}
    options = {"enforce_eager": True, "additional_config": {"enable_cpu_binding": False}, **small}
    engine = LLM(sys.argv[1], logprobs_mode="processed_logprobs", **options)
    requests = [SamplingParams(temperature=each, max_tokens=1, logprobs=1) for each in (1.0, 0.3)]
    answers = (engine.generate("1+1=", request)[0].outputs[0] for request in requests)
    warm, cold = (max(each.logprob for each in answer.logprobs[0].values()) for answer in answers)
    print(f"the likeliest token has {warm:.3f} at temperature 1, and {cold:.3f} at 0.3")
    raise SystemExit(abs(warm - cold) < 1e-3)
