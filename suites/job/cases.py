"""A job is a few Hydra overrides, beside those that make it small."""

from dataclasses import dataclass, replace
from typing import Any

import pytest

from ascend_hil.job import record
from ascend_hil.job.record import CLASS_TOOL, DENSE, FEW_PROCESSES, FUNCTION_TOOL, Job
from ascend_hil.models.tiny import REAL_LINEAR_HEAD, TinyModel
from ascend_hil.rollout.setups import under
from ascend_hil.subjects.megatron import MEGATRON
from ascend_hil.training.setups import MINDSPEED_OPTIONS, delta_rule_options

ACTOR, REF, MODEL, ROLLOUT = (f"actor_rollout_ref.{part}" for part in ("actor", "ref", "model", "rollout"))
CORRECTION = "algorithm.rollout_correction"


@dataclass(frozen=True)
class ForVllm(TinyModel):
    """Its heads have the published widths, as the kernels need."""

    @property
    def config(self) -> dict[str, Any]:
        config = super().config
        rope = config["text_config"]["rope_parameters"] | {"mrope_section": [11, 11, 10]}
        text = {"head_dim": 256, "rope_parameters": rope, "mamba_ssm_dtype": "float32", "dtype": "bfloat16"}
        vision = config["vision_config"] | {"hidden_size": 128, "intermediate_size": 96}
        return config | {"dtype": "bfloat16", "text_config": config["text_config"] | text, "vision_config": vision}


@dataclass(frozen=True)
class JobCase:
    job: Job
    must_meet: tuple[str, ...]  # what the audit must have seen, or its options had no effect
    known_error: str

    @property
    def overrides(self) -> list[str]:
        return list(self.job.options)


_SMALL = [
    *FEW_PROCESSES,
    *under("data", "train_batch_size=2 max_prompt_length=112 max_response_length=6"),
    *under("trainer", "total_training_steps=2 val_before_train=False"),
    # One row for each pass, since packed rows leak into each other.
    *under(ACTOR, "optim.lr=3e-4 ppo_mini_batch_size=2 ppo_micro_batch_size_per_gpu=1 use_torch_compile=False"),
    *under(ROLLOUT, "name=light tensor_model_parallel_size=1 n=3 temperature=0.8 log_prob_micro_batch_size_per_gpu=1"),
    *(f"{REF}.log_prob_micro_batch_size_per_gpu=1", "critic.ppo_micro_batch_size_per_gpu=1"),
    "algorithm.adv_estimator=grpo",
]
_FSDP_ENGINES = (f"{ACTOR}.fsdp_config", f"{REF}.fsdp_config", "critic.fsdp")
_FSDP = [f"{ACTOR}.strategy=fsdp2", "critic.strategy=fsdp2", *(f"{it}.use_torch_compile=False" for it in _FSDP_ENGINES)]
_FP32 = [f"++{engine}.mixed_precision.param_dtype=fp32" for engine in _FSDP_ENGINES]


def _megatron(engine: str, model: str) -> list[str]:
    """As verl's Qwen3.5 recipe for Ascend."""
    mindspeed = " ".join(f"{name}={value}" for name, value in (MINDSPEED_OPTIONS | delta_rule_options()).items())
    return [
        f"{model}.use_remove_padding=False",
        *under(f"++{engine}", "use_mbridge=True vanilla_mbridge=False use_remove_padding=False"),
        *under(f"++{engine}.override_transformer_config", mindspeed),
    ]


def case(name: str, *options: str, meets: str = "", level: str = "full", needs: Any = (), **more: Any) -> Any:
    """`meets` is a list with commas. A case at level full also has the live guard, which must not stop it."""
    known_error = more.pop("known_error", "")
    job = Job(options, **{"guarded": level == "full", "exact_gelu": True, **more})
    marks = [pytest.mark.level(level), pytest.mark.devices(job.devices), *[pytest.mark.optional(*needs)] * bool(needs)]
    return pytest.param(JobCase(job, tuple(filter(None, meets.split(", "))), known_error), id=name, marks=marks)


def fsdp(name: str, *options: str, ranks: int = 1, bf16: bool = False, **more: Any) -> Any:
    own = [*_SMALL, *_FSDP, *_FP32 * (not bf16), f"trainer.n_gpus_per_node={ranks}"]
    return case(name, *own, *options, **{"devices": ranks, **more})


def megatron(name: str, *options: str, ranks: int = 1, model: TinyModel = DENSE, **more: Any) -> Any:
    own = ["model_engine=megatron", *_SMALL, *_megatron(f"{ACTOR}.megatron", MODEL), f"trainer.n_gpus_per_node={ranks}"]
    model = replace(model, linear_head=REAL_LINEAR_HEAD)
    own.append(f"{ACTOR}.optim.lr=1e-3")  # its weights show only in bf16
    return case(f"megatron-{name}", *own, *options, needs=MEGATRON, **{"devices": ranks, "model": model, **more})


def sft(name: str, *options: str, ranks: int = 1, **more: Any) -> Any:
    data = "train_batch_size=4 micro_batch_size_per_gpu=1 use_dynamic_bsz=False num_workers=0"
    own = [*under("data", data), "optim.lr=1e-3", "trainer.total_training_steps=3"]
    return case(f"sft-{name}", *own, *options, devices=ranks, trainer="sft", guarded=False, **more)


V0 = "trainer.use_v1=False"
_LIGHT = f"++{ROLLOUT}.engine_kwargs.light.first"
_SAMPLED = under(ROLLOUT, "top_p=0.9 top_k=50")
_VALIDATED = [
    *under("trainer", "val_before_train=True test_freq=2 log_val_generations=1"),
    *under("trainer", "rollout_data_dir=OUTPUTS/training validation_data_dir=OUTPUTS/validation"),
    *under(f"{ROLLOUT}.val_kwargs", "n=2 do_sample=True temperature=0.7 top_p=0.95 top_k=40"),
]
_GSPO = [
    *under(ACTOR, "policy_loss.loss_mode=gspo loss_agg_mode=seq-mean-token-mean clip_ratio_low=0.03"),
    *under(ACTOR, "clip_ratio_high=0.04 ppo_mini_batch_size=1 entropy_coeff=0.01 use_kl_loss=True kl_loss_coef=0.1"),
]
_DAPO = [
    *("reward.reward_manager.name=dapo", f"{ACTOR}.clip_ratio_high=0.28", "++reward.reward_kwargs.max_resp_len=6"),
    *under("++reward.reward_kwargs.overlong_buffer_cfg", "enable=True len=3 penalty_factor=0.7 log=True"),
]
_OLDER_DAPO = [
    *("reward_model.reward_manager=dapo", "++reward_model.reward_kwargs.max_resp_len=6"),
    *under("++reward_model.reward_kwargs.overlong_buffer_cfg", "enable=True len=3 penalty_factor=0.7 log=True"),
]
_FILTERED = under("algorithm.filter_groups", "enable=True metric=acc")
_PPO = [
    *under("algorithm", "adv_estimator=gae gamma=0.9 lam=0.8"),
    *under("critic", "optim.lr=3e-4 cliprange_value=0.2 model.use_remove_padding=False"),  # or its rows are packed
]
_KL_IN_REWARD = under("algorithm", "use_kl_in_reward=True kl_ctrl.kl_coef=0.3")
_ADAPTIVE_KL = [*_KL_IN_REWARD, *under("algorithm.kl_ctrl", "type=adaptive horizon=4 target_kl=0.5")]
_SHUFFLED = under(ACTOR, "ppo_epochs=2 ppo_mini_batch_size=1 shuffle=True data_loader_seed=7")
_WEIGHTED = under(CORRECTION, "rollout_is=token rollout_is_threshold=1.005")
_REJECTING = under(CORRECTION, "rollout_rs=token_k1 rollout_rs_threshold='0.99_1.01'")
_BYPASS = [f"{CORRECTION}.bypass_mode=True", *_REJECTING]
_BYPASS_LOSS = [
    f"{ACTOR}.policy_loss.loss_mode=bypass_mode",
    f"+{ACTOR}.policy_loss.rollout_correction=${{{CORRECTION}}}",
]
_SAVED = "trainer.save_freq=1"
# Two steps make an epoch, so the job stops inside one and at its end.
_RESUMED = [_SAVED, "data.train_max_samples=4", "trainer.total_training_steps=3"]
_COSINE = under(f"{ACTOR}.optim", "lr_scheduler_type=cosine min_lr_ratio=0.1")
_HF_MODEL = f"{ACTOR}.checkpoint.save_contents=[model,optimizer,extra,hf_model]"
_LORA = under(MODEL, "lora_rank=8 lora_alpha=12 exclude_modules='.*visual.*'")
_TOOLS = [
    *under(ROLLOUT, "agent.default_agent_loop=tool_agent multi_turn.enable=True multi_turn.max_parallel_calls=2"),
    *(f"{ROLLOUT}.multi_turn.max_tool_response_length=8", "data.max_response_length=300"),
]
_QWEN_CALLS = under(
    f"{ROLLOUT}.multi_turn", "format=qwen3_coder max_assistant_turns=2 tool_response_truncate_side=left"
)
_HERMES_CALLS = under(f"{ROLLOUT}.multi_turn", "max_user_turns=2 tool_response_truncate_side=right")
_CALLED = "tool calls, long tool outputs, calls past the last turn"
_OLDER = "responses of older weights"
_SEES = ("torchvision", "qwen-vl-utils")  # without them verl builds no processor
_SAMPLER = "trainer.v1.sampler"
_INTERRUPTED = [f"{_LIGHT}=held", *under(_SAMPLER, "max_off_policy_strategy=wait max_off_policy_threshold=2")]
_COLOCATED = "trainer.v1.trainer_mode=colocate_async"
_SEPARATE = [
    *under("trainer.v1", "trainer_mode=separate_async separate_async.parameter_sync_step=2"),
    *under(ROLLOUT, "nnodes=1 n_gpus_per_node=1 checkpoint_engine.backend=nccl"),
    *(f"{ROLLOUT}.checkpoint_engine.update_weights_bucket_megabytes=1", f"{ACTOR}.ppo_mini_batch_size=1"),
]
_APART = [
    *under("rollout", "nnodes=1 n_gpus_per_node=1"),
    *(
        "actor_rollout_ref.hybrid_engine=False",
        f"{ROLLOUT}.checkpoint_engine.update_weights_bucket_megabytes=1",
        _SAVED,
    ),
    "hydra.searchpath=[pkg://verl.trainer.config]",  # one of them looks in the working directory
]
_STREAMED = [
    *under("async_training", "trigger_parameter_sync_step=2 staleness_threshold=1"),
    *("rollout.total_rollout_steps=6", "data.train_batch_size=0", f"{ACTOR}.ppo_mini_batch_size=1"),
    *(f"{CORRECTION}.bypass_mode=False", f"{ROLLOUT}.free_cache_engine=False"),
]
_GENTLE = f"{ACTOR}.optim.lr=5e-5"  # or the toy learns the dictated calls in one step, and leaves a lagging rollout
_SWITCHING = "trainer.v1.separate_async.hybrid_rollout.enable_switch=True"
_GDPO = [*under("++algorithm", "adv_estimator=gdpo gdpo_reward_keys=[score,acc] gdpo_reward_weights=[0.7,0.3]")]
_TOKEN_BASELINE = ["algorithm.adv_estimator=optimal_token_baseline", f"{ACTOR}.calculate_sum_pi_squared=True"]
_RATE_LIMITED = under("++reward", "reward_manager.name=rate_limited max_rpm=6000 max_tpm=9000000 max_concurrent=2")
_BARE = "reward.custom_reward_function.name=compute_bare_score"
FOR_VLLM = ForVllm(layers=2, attention_interval=2, linear_head=REAL_LINEAR_HEAD)
_ENGINES = ("vllm", "vllm-ascend")
VLLM = [
    *under(ROLLOUT, "name=vllm enforce_eager=True max_model_len=256 max_num_batched_tokens=256 max_num_seqs=8 n=2"),
    # Otherwise the cache takes half of the device. CPU binding would move a shared node's interrupts.
    *under(f"+{ROLLOUT}.engine_kwargs.vllm", f"kv_cache_memory_bytes={16 << 20} num_gpu_blocks_override=32"),
    *under(f"+{ROLLOUT}.engine_kwargs.vllm", "skip_mm_profiling=True additional_config.enable_cpu_binding=False"),
    f"+{ROLLOUT}.engine_kwargs.vllm.additional_config.ascend_log_path=OUTPUTS/vllm",
    f"{ROLLOUT}.checkpoint_engine.update_weights_bucket_megabytes=1",
    f"{ACTOR}.optim.lr=3e-3",  # so that an engine which has missed an update cannot hide in bf16's noise
]
_MOE = replace(DENSE, experts=4, experts_per_token=4)
_SFT_FSDP = [*under("engine", "strategy=fsdp2 use_torch_compile=False"), "++engine.mixed_precision.param_dtype=fp32"]

_ROUTED = f"{ROLLOUT}.enable_rollout_routing_replay=True"

JOBS = [
    fsdp(
        "grpo",
        *(*_SAMPLED, *_VALIDATED, *_WEIGHTED, *_ADAPTIVE_KL, _SAVED, f"{ACTOR}.fsdp_config.optimizer_offload=True"),
        meets="validation responses, dumps",
        level="standard",
    ),
    fsdp(
        "dapo",
        *(*_DAPO, *_FILTERED, *_GSPO, f"{ACTOR}.fsdp_config.param_offload=True"),
        meets="overlong responses, groups evicted by filter_groups",
        level="standard",
    ),
    fsdp(
        "v0-ppo",
        *(V0, *_PPO, *_KL_IN_REWARD, *_REJECTING, *_VALIDATED, _SAVED),
        *("data.train_max_samples=2", "trainer.total_epochs=2"),
        stops=(1,),
        meets="rejected tokens, resumptions, epochs that ended",
        level="standard",
    ),
    fsdp("tools", *_TOOLS, *_QWEN_CALLS, FUNCTION_TOOL, *_RATE_LIMITED, meets=_CALLED, level="standard"),
    fsdp(
        "separate-async",
        *_SEPARATE,
        _SWITCHING,
        *_INTERRUPTED,
        meets="interrupted responses",
        devices=2,
        level="standard",
    ),
    # The trainers and their algorithms.
    fsdp("v0-grpo", V0, *_SAMPLED, *_VALIDATED, *_WEIGHTED, meets="validation responses, truncated weights"),
    fsdp("gspo-dapo-2ranks", *_GSPO, *_DAPO, f"{ROLLOUT}.n=4", meets="overlong responses", ranks=2),
    fsdp("v0-gspo-dapo-2ranks", V0, *_GSPO, *_DAPO, f"{ROLLOUT}.n=4", meets="overlong responses", ranks=2),
    fsdp("ppo", *_PPO, *_KL_IN_REWARD, "trainer.critic_warmup=2", meets="steps of the critic alone"),
    fsdp("ppo-bf16", *_PPO, bf16=True),
    fsdp("shuffled", *_SHUFFLED, "algorithm.adv_estimator=rloo", _BARE, meets="shuffled mini-batches"),
    fsdp(
        "padded",
        "data.train_batch_size=3",
        *under("data", "shuffle=False filter_overlong_prompts=True max_prompt_length=60"),
        "reward.reward_manager.name=remote",
        meets="padding rows, overlong prompts",
    ),
    fsdp("lora", *_LORA, f"{ACTOR}.use_kl_loss=True", f"{ACTOR}.optim.lr=3e-3"),
    fsdp("v0-remax", V0, "algorithm.adv_estimator=remax"),
    fsdp("v0-gdpo", V0, *_GDPO, "reward.reward_manager.name=gdpo"),
    fsdp("v0-token-baseline", V0, *_TOKEN_BASELINE),
    fsdp("v1-remax", "algorithm.adv_estimator=remax"),
    fsdp("v1-gdpo", *_GDPO),
    fsdp("v1-token-baseline", *_TOKEN_BASELINE),
    # Rollout correction.
    fsdp("v1-rejection", *_REJECTING, meets="rejected tokens", known_error=record.COUNTS_REJECTED),
    fsdp("bypass", *_BYPASS, meets="rejected tokens", known_error=record.REJECTS_NOTHING),
    fsdp("bypass-with-its-loss", *_BYPASS, *_BYPASS_LOSS, meets="rejected tokens"),
    # What the rollout brings.
    fsdp("v0-tools", V0, *_TOOLS, *_HERMES_CALLS, CLASS_TOOL, meets=_CALLED),
    fsdp("pictures", meets="pictures", pictures=True, needs=_SEES, bf16=True, level="standard"),
    fsdp("v0-pictures", V0, meets="pictures", pictures=True, needs=_SEES, bf16=True),
    fsdp("v0-empty", V0, f"{_LIGHT}=empty", f"{ROLLOUT}.calculate_log_probs=False", meets="empty responses"),
    fsdp("v1-empty", f"{_LIGHT}=empty", meets="empty responses", known_error=record.DROPS_EMPTY),
    fsdp(
        "refilled",
        f"{_LIGHT}=failed",
        f"{_SAMPLER}.sync_refill_failed_groups=True",
        meets="groups evicted by rollout_failure",
    ),
    fsdp("older-reward-keys", *_OLDER_DAPO, meets="overlong responses", known_error=record.IGNORES_OLDER_KEYS),
    fsdp("repetition-penalty", f"+{ROLLOUT}.repetition_penalty=1.2", known_error=record.NO_PENALTY),
    fsdp("vllm", *VLLM, f"{ROLLOUT}.temperature=1.0", model=FOR_VLLM, needs=_ENGINES),
    fsdp("vllm-temperature", *VLLM, model=FOR_VLLM, needs=_ENGINES, known_error=record.IGNORES_TEMPERATURE),
    # The asynchronous trainers.
    fsdp("colocate-async", _COLOCATED, *_INTERRUPTED, *_VALIDATED, meets="interrupted responses"),
    fsdp(
        "colocate-async-drops",
        _COLOCATED,
        f"{_SAMPLER}.max_off_policy_threshold=1",
        meets="groups evicted by off_policy",
    ),
    fsdp("separate-async-alone", *_SEPARATE, "actor_rollout_ref.hybrid_engine=False", devices=2),
    fsdp(
        "one-step-off",
        *(*_APART, *_TOOLS, *_HERMES_CALLS, CLASS_TOOL, _ROUTED, _GENTLE),
        *("trainer.total_training_steps=3", "data.max_response_length=170"),
        meets=f"{_OLDER}, tool calls, routes, cut responses",
        model=_MOE,
        devices=2,
        entry=record.ONE_STEP_OFF,
        level="standard",
    ),
    fsdp(
        "fully-async",
        *(*_APART, *_STREAMED, _BARE.removeprefix("reward."), "trainer.save_freq=2"),
        meets=_OLDER,
        devices=2,
        entry=record.FULLY_ASYNC,
        known_error=record.LOGS_LATE,
        level="standard",
    ),
    # Stopping and resuming.
    fsdp("resumed", *_RESUMED, *_COSINE, *_PPO, stops=(1, 2), meets="resumptions, epochs that ended"),
    fsdp("v0-resumed", V0, *_RESUMED, *_COSINE, _HF_MODEL, stops=(1, 2), meets="resumptions, epochs that ended"),
    fsdp("colocate-async-resumed", _COLOCATED, _SAVED, f"{_LIGHT}=held", stops=(1,), meets="resumptions"),
    fsdp("adaptive-kl-resumed", *_ADAPTIVE_KL, _SAVED, stops=(1,), meets="resumptions", known_error=record.FORGETS_KL),
    megatron("grpo", *_SAMPLED, *_VALIDATED, *_WEIGHTED, meets="validation responses"),
    megatron(
        "v0-gspo-dapo-tp2",
        V0,
        *_GSPO,
        *_DAPO,
        f"{ACTOR}.megatron.tensor_model_parallel_size=2",
        ranks=2,
        meets="overlong responses",
    ),
    megatron(
        "moe-ep2-resumed",
        _SAVED,
        f"{ACTOR}.megatron.expert_model_parallel_size=2",
        ranks=2,
        model=_MOE,
        stops=(1,),
        meets="resumptions",
    ),
    megatron("tools-colocate-async", *_TOOLS, *_QWEN_CALLS, FUNCTION_TOOL, _COLOCATED, _GENTLE, meets="tool calls"),
    sft("fsdp-2ranks", *_SFT_FSDP, ranks=2, meets="epochs that ended"),
    sft("fsdp-resumed", *_SFT_FSDP, stops=(1,), meets="resumptions"),
    sft("fsdp-resumed-after-an-epoch", *_SFT_FSDP, stops=(2,), meets="resumptions", level="standard"),
    sft("on-ray", *_SFT_FSDP, entry="verl.trainer.sft_trainer_ray", level="standard"),
    sft(
        "megatron",
        "engine=megatron",
        "optim=megatron",
        *_megatron("engine", "model"),
        model=replace(DENSE, linear_head=REAL_LINEAR_HEAD),
        needs=MEGATRON,
    ),
]
