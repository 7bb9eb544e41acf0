"""An option of the rollout is accepted by verl's real vLLM server, and arrives in the engine or in the request."""

import pytest

from ascend_hil.checks import RankModule, expect
from ascend_hil.job.record import Job
from ascend_hil.rollout import launches
from ascend_hil.rollout.setups import VllmSetup
from ascend_hil.training.setups import ROLLOUT
from suites.job.cases import FOR_VLLM, VLLM, JobCase

pytestmark = [pytest.mark.level("full"), pytest.mark.optional("vllm", "vllm-ascend")]
programs = RankModule("suites.job.engine_options", without=("megatron", "mindspeed"))

_GENERATION = "config.model_config.override_generation_config"
# By option: a value that is neither verl's default nor vLLM's, and where it must arrive. After a colon comes a key.
OPTIONS = {
    "gpu_memory_utilization": (0.37, "config.cache_config.gpu_memory_utilization"),
    "max_model_len": (200, "config.model_config.max_model_len"),
    "max_num_seqs": (5, "config.scheduler_config.max_num_seqs"),
    "max_num_batched_tokens": (2100, "config.scheduler_config.max_num_batched_tokens"),
    "enable_chunked_prefill": (False, "config.scheduler_config.enable_chunked_prefill"),
    "enable_prefix_caching": (False, "config.cache_config.enable_prefix_caching"),
    "enable_sleep_mode": (False, "config.model_config.enable_sleep_mode"),
    "enforce_eager": (True, "config.model_config.enforce_eager"),
    "load_format": ("safetensors", "config.load_config.load_format"),
    "logprobs_mode": ("processed_logits", "config.model_config.logprobs_mode"),
    "scheduling_policy": ("priority", "config.scheduler_config.policy"),
    "seed": (17, "config.model_config.seed"),
    "limit_images": (3, "config.model_config.multimodal_config.limit_per_prompt:image"),
    "temperature": (0.6, f"{_GENERATION}:temperature"),
    "top_p": (0.7, f"{_GENERATION}:top_p"),
    "top_k": (30, f"{_GENERATION}:top_k"),
    "response_length": (3, "request.max_tokens"),
    "ignore_eos": (True, "request.ignore_eos"),
    "engine_kwargs.vllm.kv_cache_memory_bytes": (17 << 20, "config.cache_config.kv_cache_memory_bytes"),
    "engine_kwargs.vllm.num_gpu_blocks_override": (33, "config.cache_config.num_gpu_blocks_override"),
    "engine_kwargs.vllm.skip_mm_profiling": (True, "config.model_config.multimodal_config.skip_mm_profiling"),
    "engine_kwargs.vllm.additional_config.enable_cpu_binding": (False, "config.additional_config:enable_cpu_binding"),
}
_GIVEN = (f"++{ROLLOUT}.{name}={value}" for name, (value, _) in OPTIONS.items())
_ONE_DEVICE = ("trainer.n_gpus_per_node=1", f"{ROLLOUT}.tensor_model_parallel_size=1")
CASE = JobCase(Job((*VLLM, *_ONE_DEVICE, *_GIVEN), model=FOR_VLLM), (), "")


@pytest.mark.usefixtures("vllm_runs_on_ascend", "verl_trains_qwen3_5")
@pytest.mark.parametrize("option", OPTIONS)
def test_option_reaches_vllm(option, ranks):
    """One engine starts with all of them."""
    places = [place for _, place in OPTIONS.values()]
    [found] = ranks.run(programs.read_back, CASE.job, places, **launches.options(VllmSetup()))
    value, place = OPTIONS[option]
    expect(found[place] == value, f"rollout.{option}={value}, and vLLM has {found[place]}", arrived=found[place])
