"""How an engine is set up, and the Hydra overrides that say so to `python -m verl.trainer.main_ppo`.

A spec says what training computes, and a set-up says how. So no set-up may change the right answer.
"""

import importlib.util
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from ascend_hil.errors import Cause, Excuse, Unmet
from ascend_hil.models.info import ModelInfo
from ascend_hil.ranks import RankModule
from ascend_hil.training.spec import VALUE_CLIP, Precision, Router, TrainingSpec

Options = dict[str, Any]  # a part of verl's config; a key may hold dots

ACTOR, REF, MODEL, ROLLOUT = (f"actor_rollout_ref.{part}" for part in ("actor", "ref", "model", "rollout"))
FLASH, SDPA = "flash_attention_2", "sdpa"

_PROGRAMS = "ascend_hil.training.programs"

RESUMABLE = ("model", "optimizer", "extra")  # the parts of a checkpoint
# Every check tells MindSpeed what verl's recipe does. Without the first two it fails (see the known defects).
# Without the last, the L2 norm is a triton kernel that compiles anew for each length.
MINDSPEED_OPTIONS = {
    "use_flash_attn": True,
    "moe_permute_fusion": True,
    "moe_token_dispatcher_type": "alltoall",
    "use_naive_l2norm": True,
}
# MindSpeed's delta rule and fused weight gradient refuse fp32, and core's fused cross entropy, which MTP uses, rounds
# its gradient to bf16. These choose torch's code in their place.
_FP32_OPTIONS = {"deterministic_mode": True, "gradient_accumulation_fusion": False, "cross_entropy_loss_fusion": False}
_REPLAY_OF_THE_ROLLOUT = {
    f"{ACTOR}.megatron.router_replay.mode": "R3",
    f"{ROLLOUT}.enable_rollout_routing_replay": True,
}
_CRITIC_KEYS = {
    f"{MODEL}.": "critic.model.",
    f"{ACTOR}.fsdp_config.": "critic.fsdp.",
    **{
        f"{ACTOR}.{key}": f"critic.{key}"
        for key in ("megatron.", "optim.", "strategy", "ppo_mini_batch", "ppo_micro_batch", "ppo_max_token_len")
    },
}


@dataclass(frozen=True, kw_only=True)
class EngineSetup:
    """What both engines let a user set."""

    programs: ClassVar[RankModule]  # the module that they import first defines the `Engine`
    compiles: ClassVar[bool] = False  # whether every launch may compile kernels

    packed: bool = False
    micro_batch: int = 2  # sequences
    token_budget: int | None = None  # for each micro-batch; it turns dynamic batching on
    offload: bool = False  # weights and optimizer stay on the host between calls
    engine_options: Options = field(default_factory=dict)  # more keys of `fsdp_config` or `megatron`
    model_options: Options = field(default_factory=dict)  # more keys of `actor_rollout_ref.model`
    optimizer_options: Options = field(default_factory=dict)  # verl's override_optimizer_config
    more_overrides: tuple[str, ...] = ()  # as a user types them. They come last, and so they win

    def overrides(self, spec: TrainingSpec) -> list[str]:
        """Everything that verl is told, except the model's path."""
        parts = _job(spec), self._batching(), {MODEL: self.model_options}, self._engine(spec)
        options = {key: value for part in parts for key, value in flattened(part)}
        return [*(override(key, value) for key, value in options.items()), *self.more_overrides]

    def require_suited(self, info: ModelInfo) -> None:
        """Skips the check if this set-up cannot split the user's checkpoint over its ranks."""
        raise NotImplementedError

    def _engine(self, spec: TrainingSpec) -> Options:
        raise NotImplementedError

    def _batching(self) -> Options:
        if self.token_budget is None:
            inference = {"log_prob_micro_batch_size_per_gpu": self.micro_batch}
            sizes = {ACTOR: {"ppo_micro_batch_size_per_gpu": self.micro_batch}, ROLLOUT: inference, REF: inference}
        else:  # the forward passes inherit both
            sizes = {ACTOR: {"use_dynamic_bsz": True, "ppo_max_token_len_per_gpu": self.token_budget}}
        return {**sizes, f"{MODEL}.use_remove_padding": self.packed}


@dataclass(frozen=True)
class FsdpSetup(EngineSetup):
    # verl imports Megatron wherever it finds it, which takes as long as all other imports.
    programs = RankModule("ascend_hil.training.fsdp_engine", without=("megatron", "mindspeed")).of(_PROGRAMS)

    ranks: int = 2
    strategy: Literal["fsdp", "fsdp2"] = "fsdp2"
    attention: str = FLASH
    recompute: bool = False  # gradient checkpointing
    delta_rule: Literal["stock", "per-sequence", "variable-length", "across-ranks"] = "stock"  # see delta_rules.py

    def require_suited(self, info: ModelInfo) -> None:
        _require_divisible("attention heads", info.heads, self.engine_options.get("ulysses_sequence_parallel_size", 1))

    def _engine(self, spec: TrainingSpec) -> Options:
        engine = {
            "use_torch_compile": False,  # as in verl's Ascend recipes
            "param_offload": self.offload,
            "optimizer_offload": self.offload,
            **({"mixed_precision.param_dtype": "fp32"} if spec.precision == "fp32" else {}),  # bf16 is the default
            **self.engine_options,
        }
        fused = self.model_options.get("use_fused_kernels", False)  # fused kernels never hold the whole distribution
        return {
            "trainer.n_gpus_per_node": self.ranks,
            MODEL: self._model(spec),
            ACTOR: {"strategy": self.strategy, "calculate_sum_pi_squared": not fused, "optim": self._optimizer(spec)},
            f"{ACTOR if spec.trains else REF}.fsdp_config": engine,
        }

    def _model(self, spec: TrainingSpec) -> Options:
        lora = spec.lora
        return {
            "override_config.attn_implementation": self.attention,
            "enable_gradient_checkpointing": self.recompute,
            **({"lora_rank": lora.rank, "lora_alpha": lora.alpha, "exclude_modules": ".*visual.*"} if lora else {}),
        }

    def _optimizer(self, spec: TrainingSpec) -> Options:
        adam = spec.optimizer
        by_count = {"lr_warmup_steps": adam.warm_up_steps}
        by_share = {"lr_warmup_steps_ratio": adam.warm_up_steps / adam.total_steps}
        return {
            "lr_scheduler_type": adam.schedule,
            **(by_count if adam.schedule == "cosine" else by_share),  # so that both ways get used
            "min_lr_ratio": adam.floor,
            "override_optimizer_config": {"eps": adam.epsilon, **self.optimizer_options},
        }


@dataclass(frozen=True)
class Layout:
    """The sizes of the parallel groups. Experts are spread over the ranks of a stage, and add none."""

    dp: int = 1
    tp: int = 1
    pp: int = 1
    ep: int = 1
    etp: int = 1
    virtual_stages: int | None = None
    sequence_parallel: bool = True  # it has an effect only with TP
    cp: int = 1

    @property
    def ranks(self) -> int:
        return self.dp * self.tp * self.pp * self.cp


@dataclass(frozen=True)
class MegatronSetup(EngineSetup):
    programs = RankModule("ascend_hil.training.megatron_engine").of(_PROGRAMS)
    compiles = True

    layout: Layout = Layout()
    transformer_options: dict[str, Any] = field(default_factory=dict)  # verl's override_transformer_config
    # Workarounds for known defects and for limits of kernels. Only a check that shows one turns its workaround off.
    betas_as_overrides: bool = True
    exact_merger_gelu: bool = True
    stacked_fp32_experts: bool = True
    sized_row_layers: bool = True
    left_out: tuple[str, ...] = ()  # keys of override_transformer_config that the checks would otherwise set

    @property
    def ranks(self) -> int:
        return self.layout.ranks

    def require_suited(self, info: ModelInfo) -> None:
        layout = self.layout
        spreads_experts = layout.ep * layout.etp > 1
        if spreads_experts and not info.experts:
            raise _unsuited("this layout spreads experts, and the checkpoint has none", "a MoE")
        if info.experts and layout.tp > 1 and not spreads_experts:
            raise _unsuited("this layout is for a dense model, and the checkpoint is MoE", "a dense")
        _require_divisible("attention heads", info.heads, layout.tp)
        _require_divisible("experts", info.experts, layout.ep)
        _require_divisible("key heads", max(info.kv_heads, layout.tp), min(info.kv_heads, layout.tp))

    def _transformer_overrides(self, precision: Precision) -> dict[str, Any]:
        needed = MINDSPEED_OPTIONS | (_FP32_OPTIONS if precision == "fp32" else {})
        left_out = (*self.left_out, "deterministic_mode") if self.packed else self.left_out  # it refuses packed rows
        options = {name: value for name, value in needed.items() if name not in left_out}
        kernel = {} if options.get("deterministic_mode") else delta_rule_options()
        return options | kernel | self.transformer_options

    def _engine(self, spec: TrainingSpec) -> Options:
        layout = self.layout
        inherited = {  # by the reference policy
            "use_mbridge": True,
            "vanilla_mbridge": False,  # megatron-bridge, as Qwen3.5 on Ascend requires
            "tensor_model_parallel_size": layout.tp,
            "pipeline_model_parallel_size": layout.pp,
            "virtual_pipeline_model_parallel_size": layout.virtual_stages,
            "context_parallel_size": layout.cp,
            "expert_model_parallel_size": layout.ep,
            "expert_tensor_parallel_size": layout.etp,
            "use_remove_padding": self.packed,
            "param_offload": self.offload,
            "optimizer_offload": self.offload,
            "override_transformer_config": self._router_losses(spec)
            | self._for_the_model(spec.model.info)
            | self._transformer_overrides(spec.precision),
        }
        own = {"sequence_parallel": layout.sequence_parallel, **self.engine_options}
        return {
            "model_engine": "megatron",
            "trainer.n_gpus_per_node": self.ranks,
            ACTOR: {"calculate_sum_pi_squared": True, "optim": self._optimizer(spec), "megatron": inherited},
            f"{ACTOR if spec.trains else REF}.megatron": own,
            MODEL: self._model(spec),
            **(_REPLAY_OF_THE_ROLLOUT if spec.router and spec.router.replayed else {}),
        }

    def _for_the_model(self, info: ModelInfo) -> Options:
        """Each of these options but the last avoids a known defect."""
        options: Options = {}
        if not (info.vision or self.packed):
            options["attention_mask_type"] = "general"
        if info.latent_attention:
            options["moe_shared_expert_overlap"] = False
        if info.latent_attention and not info.scaled_rope:
            options["rotary_scaling_factor"] = 1.0
        if info.experts and not info.softmax_router:
            # Megatron moves a router's bias at each update, by design, and transformers does not.
            options["moe_router_bias_update_rate"] = 0.0
        return {name: value for name, value in options.items() if name not in self.left_out}

    def _router_losses(self, spec: TrainingSpec) -> Options:
        router = spec.router or Router()
        options: Options = {}
        if router.balance:
            options |= {"moe_aux_loss_coeff": router.balance, "moe_router_load_balancing_type": "seq_aux_loss"}
        if router.z:
            options["moe_z_loss_coeff"] = router.z
        return {name: value for name, value in options.items() if name not in self.left_out}

    def _optimizer(self, spec: TrainingSpec) -> Options:
        adam = spec.optimizer
        betas = {"adam_beta1": adam.betas[0], "adam_beta2": adam.betas[1]} if self.betas_as_overrides else {}
        return {
            "min_lr": spec.learning_rate * adam.floor,
            "lr_decay_style": adam.schedule,
            "lr_warmup_steps_ratio": adam.warm_up_steps / adam.total_steps,
            "use_checkpoint_opt_param_scheduler": True,
            "override_optimizer_config": {"adam_eps": adam.epsilon, **betas, **self.optimizer_options},
        }

    def _model(self, spec: TrainingSpec) -> Options:
        options: Options = {}
        if mtp := spec.mtp:
            training = {
                "enable_train": mtp.trained,
                "detach_encoder": mtp.detached,
                "mtp_loss_scaling_factor": mtp.weight,
            }
            options["mtp"] = {"enable": True, **training}
        if lora := spec.lora:  # a new B is zero by default, which would leave A without a gradient
            options["lora"] = {"rank": lora.rank, "alpha": lora.alpha, "lora_B_init_method": "xavier"}
        return options


def critic_overrides(of_the_actor: Sequence[str]) -> list[str]:
    """Repeats an actor's model, engine and optimizer under verl's keys for the critic."""
    own = [each.replace(old, new) for each in of_the_actor for old, new in _CRITIC_KEYS.items() if old in each]
    return [*of_the_actor, *own, override("critic.cliprange_value", VALUE_CLIP)]


def delta_rule_options() -> Options:
    """MindSpeed-Bridge has its own Qwen3.5, which uses a kernel only if told to, as in run_qwen3_8_27b_megatron.sh."""
    return {"use_triton_gdn": True, "use_ascend_gdn": False} if importlib.util.find_spec("mindspeed_bridge") else {}


def override(key: str, value: Any) -> str:
    """`++` sets a key whether or not a release's YAML files list it. verl's classes still refuse an unknown one."""
    plain = isinstance(value, str) and re.fullmatch(r"[A-Za-z_][\w.-]*", value)
    text = value if plain else json.dumps(value, separators=(",", ":"))
    return f"{key}={text}" if key == "model_engine" else f"++{key}={text}"


def flattened(options: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in options.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _job(spec: TrainingSpec) -> Options:
    adam, sequences = spec.optimizer, len(spec.lengths)
    optimizer = {
        "lr": spec.learning_rate,
        "betas": adam.betas,
        "weight_decay": adam.weight_decay,
        "clip_grad": adam.clip,
        "total_training_steps": adam.total_steps,
    }
    return {
        "data.train_batch_size": sequences,
        "trainer.use_v1": len(spec.temperatures) > 1,  # the other trainer has one temperature for a batch
        ROLLOUT: {"name": "hf", "temperature": spec.temperatures[0]},  # none starts; "vllm" would be imported
        ACTOR: {"ppo_mini_batch_size": sequences, "use_torch_compile": False, "optim": optimizer, **_loss(spec)},
    }


def _loss(spec: TrainingSpec) -> Options:
    if (ppo := spec.ppo) is None:
        return {}
    return {
        "clip_ratio_low": ppo.clip_low,
        "clip_ratio_high": ppo.clip_high,
        "clip_ratio_c": ppo.clip_dual,
        "loss_agg_mode": ppo.mean,
        "entropy_coeff": ppo.entropy_bonus,
        "use_kl_loss": True,
        "kl_loss_coef": ppo.kl_penalty,
    }


def _require_divisible(what: str, amount: int, ranks: int) -> None:
    if amount % ranks:
        raise _unsuited(f"this layout divides the {what} by {ranks}, and the checkpoint has {amount}", "another")


def _unsuited(cause: str, wanted: str) -> Unmet:
    return Unmet(cause, f"Give --model {wanted} checkpoint.", Excuse(Cause.MODEL_UNSUITED))
