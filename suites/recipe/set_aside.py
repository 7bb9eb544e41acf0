"""The options that the run cannot keep. Each goes back to verl's default, and the answer says so."""

from ascend_hil.defects.globs import matches_any
from ascend_hil.recipe.job import Job
from ascend_hil.recipe.layout import UNEVEN_STAGES
from ascend_hil.recipe.roles import ACTOR, MODEL, REF, ROLLOUT

_TO_THE_WORKERS = (
    *(f"{section}.*" for section in (ACTOR, REF, MODEL, "model", "engine", "optim", "checkpoint")),
    *(f"{ROLLOUT}.{name}" for name in ("temperature", "log_prob_*", "enable_rollout_routing_replay")),
    *("data.use_dynamic_bsz", "data.micro_batch_size_per_gpu", "data.pad_mode", "trainer.use_v1", "trainer.save_freq"),
    *("algorithm.use_kl_in_reward", "algorithm.rollout_correction.rollout_is"),
)
_WITHOUT_A_WORD = ("*.profiler.*", "*model.use_shm", "*model.trust_remote_code", "*.custom_chat_template")
_BY_REASON = {
    "code of your own": ("*_target_", "*model.external_lib"),
    "files of your own": (
        *("*model.hf_config_path", "*model.tokenizer_path", "*adapter_path", "*.use_dist_checkpointing"),
        *("*.dist_checkpointing_path", "*.router_replay.*_file"),
    ),
    "no oracle": (
        *("*model.override_config.*", "*.qat.*", "*.ppo_epochs", "*.use_prefix_grouper", "*dropout", "*.async_save"),
        *("*optim.optimizer", "*optim.optimizer_impl", "*optim.grad_clip", "*optim.warmup_style", "*optim.num_cycles"),
        *("*optim.zero_indexed_step", "*optim.lr_warmup_init", "*optim.lr_decay_steps", "*optim.lr_wsd_*"),
        *("*optim.weight_decay_incr_style", "*optim.use_layer_wise_*", "*model.lora.type", "*model.target_parameters"),
    ),
    "too few layers": tuple(f"*{key.removeprefix('engine')}" for key in UNEVEN_STAGES),
}
_KEPT = ("*override_config.attn_implementation", "*override_config._attn_implementation")
# The oracle has only these values. The first is verl's default.
_CHOICES: dict[str, tuple[object, ...]] = {
    "*.policy_loss.loss_mode": ("vanilla",),
    "*actor.loss_agg_mode": ("token-mean", "seq-mean-token-mean", "seq-mean-token-sum"),
    "*.kl_loss_type": ("low_var_kl", "k3"),
    "*optim.lr_scheduler_type": ("constant", "cosine"),
    "*optim.lr_decay_style": ("constant", "cosine"),
    "*.megatron.dtype": ("bfloat16",),
    "engine.dtype": ("bfloat16",),
    "*.mixed_precision.param_dtype": ("bf16", "bfloat16", "fp32", "float32"),
    "*.model_dtype": ("fp32", "float32", "bf16", "bfloat16"),
}


def set_aside(job: Job) -> dict[str, str]:
    """By key, the reason."""
    return {key: reason for key, value in job.settings.items() if _arrives(key) and (reason := _reason(key, value))}


def kept_keys(job: Job) -> list[str]:
    aside = set_aside(job)
    return [key for key in job.settings if _arrives(key) and key not in aside]


def _arrives(key: str) -> bool:
    return matches_any(_TO_THE_WORKERS, key) and not matches_any(_WITHOUT_A_WORD, key)


def _reason(key: str, value: object) -> str | None:
    if matches_any(_KEPT, key):
        return None
    if any(matches_any((pattern,), key) and value not in known for pattern, known in _CHOICES.items()):
        return "no oracle"
    return next((reason for reason, patterns in _BY_REASON.items() if matches_any(patterns, key)), None)
