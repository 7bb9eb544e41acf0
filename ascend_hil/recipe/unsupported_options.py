"""Which of a job's settings each part of the run can take. The rest go back to verl's defaults.

Nothing here decides a gap. gaps.py finds those by comparing the job with the configs that run.
"""

from ascend_hil.globs import matches_any
from ascend_hil.models.info import ModelInfo
from ascend_hil.options import load_options
from ascend_hil.recipe.job import VARIABLES, WITHHELD, JobConfig
from ascend_hil.recipe.layout import UNEVEN_STAGES
from ascend_hil.recipe.roles import ACTOR, MODEL, REF, ROLLOUT

# The keys that the code of each part reads.
_AGENT_OPTIONS = (
    *("temperature", "top_p", "top_k", "calculate_log_probs", "log_prob_*", "agent.default_agent_loop", "multi_turn.*"),
    *("free_cache_engine", "layered_summon", "load_format", "enable_rollout_routing_replay"),
)
TRAINING_READS = (
    *(
        f"{section}.*"
        for section in (ACTOR, REF, MODEL, "critic", "algorithm", "model", "engine", "optim", "checkpoint")
    ),
    *(f"{ROLLOUT}.{name}" for name in _AGENT_OPTIONS),
    *(f"data.{name}" for name in ("use_dynamic_bsz", "micro_batch_size_per_gpu", "max_token_len_per_gpu", "pad_mode")),
    *(f"trainer.{name}" for name in ("use_v1", "v1.*", "critic_warmup", "balance_batch")),
    *("reward.reward_manager.name", "reward.reward_kwargs.*"),
    *("reward_model.reward_manager", "reward_model.reward_kwargs.*"),  # as earlier releases spell them
)
_ROLLOUT_OPTIONS = (
    *("name", "tensor_model_parallel_size", "expert_parallel_size", "enforce_eager", "free_cache_engine"),
    *("enable_chunked_prefill", "enable_prefix_caching", "layered_summon", "load_format"),
    "engine_kwargs.vllm.mm_processor_cache_gb",
)
NZ_VARIABLE = f"{VARIABLES}VLLM_ASCEND_ENABLE_NZ"
ROLLOUT_READS = (
    *(f"{ROLLOUT}.{name}" for name in _ROLLOUT_OPTIONS),
    *(f"{MODEL}.{name}" for name in ("lora_rank", "lora_alpha", "lora.rank", "lora.merge", "lora.fully_sharded_loras")),
    NZ_VARIABLE,
)

_NOT_IN_TRAINING = (
    # They do nothing there.
    *("*.profiler.*", "*model.use_shm", "*model.trust_remote_code", "*.mtp.enable_rollout", "*.mtp.*speculative*"),
    # They name code or files of the user's.
    *("*_target_", "*.use_dist_checkpointing", "*_path", "*.custom_sampler.*", "*.sampler_kwargs.*"),
    # They need devices of their own.
    "trainer.v1.separate_async.*",
    # The reference has no such thing.
    *("*model.override_config.*", "*.qat.*", "*.use_prefix_grouper", "*dropout", "*.async_save", "*.save_lora_only"),
    *("*optim.optimizer", "*optim.optimizer_impl", "*optim.grad_clip", "*optim.warmup_style", "*optim.num_cycles"),
    *("*optim.zero_indexed_step", "*optim.lr_warmup_init", "*optim.lr_decay_steps", "*optim.lr_wsd_*"),
    *("*optim.weight_decay_incr_style", "*optim.use_layer_wise_*", "*model.lora.type", "*model.target_parameters"),
    *("*.policy_loss.rollout_correction.*", "algorithm.*pf_ppo*", "algorithm.gdpo_*", "critic.model.lora*"),
    # The toy has too few layers.
    *(f"*{key.removeprefix('engine')}" for key in UNEVEN_STAGES),
)
_ALWAYS_IN_TRAINING = ("*override_config.attn_implementation", "*override_config._attn_implementation")
ESTIMATORS = (
    *("gae", "grpo", "grpo_vectorized", "grpo_passk", "rloo", "rloo_vectorized", "opo", "gpg", "remax"),
    *("reinforce_plus_plus", "reinforce_plus_plus_baseline", "optimal_token_baseline", "tir_optimal_token_baseline"),
)
# The reference has only these values.
_CHOICES: dict[str, tuple[object, ...]] = {
    # clip_cov and kl_cov choose tokens by chance or for each micro-batch.
    "*.policy_loss.loss_mode": ("vanilla", "gspo", "geo_mean", "sapo", "cispo", "dppo_tv", "dppo_kl", "gpg", "dro"),
    "algorithm.rollout_correction.loss_type": ("ppo_clip",),
    "algorithm.adv_estimator": ESTIMATORS,
    "trainer.v1.trainer_mode": ("sync", "colocate_async"),
    "*.default_agent_loop": ("single_turn_agent", "tool_agent"),
    "*.multi_turn.format": ("hermes", "qwen3_coder"),
    "*optim.lr_scheduler_type": ("constant", "cosine"),
    "*optim.lr_decay_style": ("constant", "cosine"),
    "*.megatron.dtype": ("bfloat16",),
    "engine.dtype": ("bfloat16",),
    "*.mixed_precision.*": ("bf16", "bfloat16", "fp32", "float32"),
    "*.model_dtype": ("fp32", "float32", "bf16", "bfloat16"),
}


def only(job: JobConfig, patterns: tuple[str, ...]) -> JobConfig:
    """With just these of its settings. A value that was withheld cannot run."""
    kept = {key: value for key, value in job.settings.items() if matches_any(patterns, key) and value != WITHHELD}
    return job.bare.with_settings(kept)


def for_training(whole: JobConfig) -> JobConfig:
    job = only(whole, (*TRAINING_READS, "trainer.save_freq"))
    job = job.without(key for key, value in job.settings.items() if not _trains_with(key, value))
    if whole.trainer == "sft":
        return job
    if whole.get("algorithm.adv_estimator") not in ESTIMATORS:  # verl's default would bring a critic
        job = job.with_settings({"algorithm.adv_estimator": "grpo"})
    # Without a factor, this one divides by the width of each micro-batch's padding.
    unscaled = (it for it in (ACTOR, "critic") if not job.get(f"{it}.loss_scale_factor"))
    return job.without(key for it in unscaled if job.get(key := f"{it}.loss_agg_mode", "").endswith("-norm"))


def for_model(job: JobConfig, shape: ModelInfo) -> JobConfig:
    """The reference has one kind of router, and only the tiny Qwen3.5 has a head for multi-token prediction."""
    lacking = []
    if shape.experts and not shape.softmax_router:
        lacking += ["*.moe_z_loss_coeff", "*.router_replay.*", "*.enable_rollout_routing_replay"]
    if not shape.has_tensor_table:
        lacking.append("*.mtp.*")
    return job.without(key for key in job.settings if matches_any(tuple(lacking), key))


def _trains_with(key: str, value: object) -> bool:
    """We cannot know who reads a key that the table of options lacks, such as a fork's."""
    if matches_any(_ALWAYS_IN_TRAINING, key):
        return True
    if load_options().find(key) is None or matches_any(_NOT_IN_TRAINING, key):
        return False
    return all(value in known for pattern, known in _CHOICES.items() if matches_any((pattern,), key))
