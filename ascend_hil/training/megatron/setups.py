"""How verl's Megatron engine is set up. Nothing here may change what training computes."""

import importlib.util
from dataclasses import dataclass, field
from typing import Any

from ascend_hil.models.info import ModelInfo
from ascend_hil.training.setups import ACTOR, MODEL, REF, ROLLOUT, EngineSetup, Options
from ascend_hil.training.spec import Precision, Router, TrainingSpec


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


ONE_RANK = Layout()
DP2 = Layout(dp=2)
TP2 = Layout(tp=2)
TP2_WITHOUT_SP = Layout(tp=2, sequence_parallel=False)
PP2 = Layout(pp=2)
EP2 = Layout(dp=2, ep=2)
TP2_EP2 = Layout(tp=2, ep=2)
TP2_ETP2 = Layout(tp=2, etp=2)
TP2_PP2_EP2 = Layout(tp=2, pp=2, ep=2)

RESUMABLE = ("model", "optimizer", "extra")  # the parts of a checkpoint
RECOMPUTE = {"recompute_granularity": "full", "recompute_method": "uniform", "recompute_num_layers": 1}
# What verl's recipe tells MindSpeed, and so every check does. Without the first two it fails (see the known defects).
# Without the last, the L2 norm is a triton kernel that compiles anew for each length.
MINDSPEED_OPTIONS = {
    "use_flash_attn": True,
    "moe_permute_fusion": True,
    "moe_token_dispatcher_type": "alltoall",
    "use_naive_l2norm": True,
}
# MindSpeed's delta rule and fused weight gradient refuse fp32, and core's fused cross entropy, which MTP uses, rounds
# its gradient to bf16. These choose torch's code in their place.
FP32_OPTIONS = {"deterministic_mode": True, "gradient_accumulation_fusion": False, "cross_entropy_loss_fusion": False}
# From verl's examples/grpo_trainer/run_qwen3_5_35b_megatron.sh, less the router's losses: see test_router.py.
PUBLISHED_FLAGS = RECOMPUTE | MINDSPEED_OPTIONS | {"attention_backend": "auto", "moe_grouped_gemm": True}
PUBLISHED_OPTIMIZER = {
    "optimizer_cpu_offload": True,
    "optimizer_offload_fraction": 1,
    "overlap_cpu_optimizer_d2h_h2d": True,
    "use_precision_aware_optimizer": True,
}
_REPLAY_OF_THE_ROLLOUT = {
    f"{ACTOR}.megatron.router_replay.mode": "R3",
    f"{ROLLOUT}.enable_rollout_routing_replay": True,
}


@dataclass(frozen=True)
class MegatronSetup(EngineSetup):
    layout: Layout = ONE_RANK
    transformer_options: dict[str, Any] = field(default_factory=dict)  # verl's override_transformer_config
    # The workarounds of known defects and of kernels' limits. Only the checks that show those turn them off.
    betas_as_overrides: bool = True
    exact_merger_gelu: bool = True
    stacked_fp32_experts: bool = True
    sized_row_layers: bool = True
    left_out: tuple[str, ...] = ()  # of the keys of override_transformer_config that the checks would set

    @property
    def ranks(self) -> int:
        return self.layout.ranks

    def transformer_overrides(self, precision: Precision) -> dict[str, Any]:
        needed = MINDSPEED_OPTIONS | (FP32_OPTIONS if precision == "fp32" else {})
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
            | self.transformer_overrides(spec.precision),
        }
        own = {"sequence_parallel": layout.sequence_parallel, **self.engine_options}
        return {
            "model_engine": "megatron",
            "trainer.n_gpus_per_node": self.ranks,
            ACTOR: {"calculate_sum_pi_squared": True, "optim": self._optimizer(spec), "megatron": inherited},
            f"{ACTOR if spec.trains else REF}.megatron": own,
            MODEL: _model(spec),
            **(_REPLAY_OF_THE_ROLLOUT if spec.router and spec.router.replayed else {}),
        }

    def _for_the_model(self, info: ModelInfo) -> Options:
        """All but the last avoid known defects. Megatron moves a router's bias by design, and transformers does not."""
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
        balance = {"moe_aux_loss_coeff": router.balance, "moe_router_load_balancing_type": "seq_aux_loss"}
        options = (balance if router.balance else {}) | ({"moe_z_loss_coeff": router.z} if router.z else {})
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


def delta_rule_options() -> Options:
    """MindSpeed-Bridge brings its own Qwen3.5, which takes a kernel only if told to. As run_qwen3_8_27b_megatron.sh."""
    return {"use_triton_gdn": True, "use_ascend_gdn": False} if importlib.util.find_spec("mindspeed_bridge") else {}


def _model(spec: TrainingSpec) -> Options:
    options: Options = {}
    if mtp := spec.mtp:
        training = {"enable_train": mtp.trained, "detach_encoder": mtp.detached, "mtp_loss_scaling_factor": mtp.weight}
        options["mtp"] = {"enable": True, **training}
    if lora := spec.lora:  # a new B is zero by default, which would leave A without a gradient
        options["lora"] = {"rank": lora.rank, "alpha": lora.alpha, "lora_B_init_method": "xavier"}
    return options
