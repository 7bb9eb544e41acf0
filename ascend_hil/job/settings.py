"""What a recorded config asks of the trainer's loop and of each model, in the terms of the reference."""

import math
from dataclasses import dataclass, replace
from typing import Any

from ascend_hil.job.record import FULLY_ASYNC, ONE_STEP_OFF
from ascend_hil.models.toy import Model
from ascend_hil.training.spec import AdamW, Lora, Mtp, Router, TrainingSpec

Config = dict[str, Any]


@dataclass(frozen=True)
class Loop:
    steps: int
    prompts: int  # in each step
    parts: int = 1  # of a step: each is a batch of its own, and the schedule moves on after it
    lag: int = 0  # the most steps by which a response's weights may be behind
    keeps_order: bool = True  # it trains each prompt that it takes, in turn
    syncs_last: bool = True  # the weights of the last step reach the engine

    @classmethod
    def of(cls, config: Config, entry: str) -> "Loop":
        trainer = config["trainer"]
        loop = cls(trainer["total_training_steps"], config["data"]["train_batch_size"])
        if entry == ONE_STEP_OFF:
            return replace(loop, lag=1, syncs_last=False)
        if entry == FULLY_ASYNC:
            options = config["async_training"]
            parts, stale = options["trigger_parameter_sync_step"], math.ceil(options["staleness_threshold"])
            prompts = parts * options["require_batches"] * config["actor_rollout_ref"]["actor"]["ppo_mini_batch_size"]
            return cls(
                config["rollout"]["total_rollout_steps"] // prompts, prompts, parts, 2 * stale, keeps_order=False
            )
        v1: Config = trainer["v1"] if trainer.get("use_v1") else {"trainer_mode": "sync", "sampler": {}}
        if v1["trainer_mode"] != "sync":
            parts = v1[v1["trainer_mode"]].get("parameter_sync_step", 1)
            lag = (v1["sampler"]["max_off_policy_threshold"] or loop.steps) - 1
            return replace(loop, parts=parts, lag=lag, keeps_order=False)
        filters = (config.get("algorithm", {}).get("filter_groups") or {}).get("enable")
        return replace(loop, keeps_order=not (filters or v1["sampler"].get("sync_refill_failed_groups")))


@dataclass(frozen=True)
class RoleSettings:
    """The sections of one model, whichever trainer has it."""

    own: Config
    engine: Config
    model: Config
    optim: Config
    on_megatron: bool

    @classmethod
    def of(cls, config: Config, name: str) -> "RoleSettings":
        """`name` is actor, ref or critic."""
        if "actor_rollout_ref" not in config:
            engine = config["engine"]
            return cls(config, engine, config["model"], config["optim"], "tensor_model_parallel_size" in engine)
        models = config["actor_rollout_ref"]
        own = config["critic"] if name == "critic" else models[name]
        engine = own.get("megatron") or own.get("fsdp_config") or own["fsdp"]
        return cls(own, engine, own.get("model", models["model"]), own.get("optim", {}), own["strategy"] == "megatron")

    def spec(self, model: Model, schedule_steps: int = 0) -> TrainingSpec:
        is_exact = (self.engine.get("mixed_precision") or {}).get("param_dtype") in ("fp32", "float32")
        return TrainingSpec(
            model,
            "fp32" if is_exact else "bf16",
            lora=self._lora,
            optimizer=self._adam(schedule_steps) if schedule_steps else AdamW(),
            router=self._router if self.on_megatron and model.info.experts else None,
            mtp=self._mtp if self.on_megatron and model.info.mtp else None,
        )

    @property
    def _lora(self) -> Lora | None:
        model = self.model
        rank, alpha = (model["lora"][it] if self.on_megatron else model[f"lora_{it}"] for it in ("rank", "alpha"))
        return Lora(rank, alpha) if rank else None

    def _adam(self, steps: int) -> AdamW:
        optim, more = self.optim, self.optim.get("override_optimizer_config") or {}
        first, second = more.get("betas") or optim["betas"]
        warm_up = max(optim["lr_warmup_steps"] or 0, 0) or int(optim["lr_warmup_steps_ratio"] * steps)
        return AdamW(
            betas=(more.get("adam_beta1", first), more.get("adam_beta2", second)),
            epsilon=more.get("adam_eps" if self.on_megatron else "eps", 1e-8),
            weight_decay=optim["weight_decay"],
            decays_vectors=not self.on_megatron,
            clip=optim["clip_grad"] or math.inf,
            schedule=optim["lr_decay_style" if self.on_megatron else "lr_scheduler_type"],
            warm_up_steps=warm_up,
            total_steps=steps,
            floor=optim["min_lr"] / (optim["lr"] or 1) if self.on_megatron else optim["min_lr_ratio"] or 0,
        )

    @property
    def _router(self) -> Router | None:
        """Where each token goes to all experts, the balance loss is a constant."""
        z = self.engine["override_transformer_config"].get("moe_z_loss_coeff") or 0
        router = Router(z=z, replayed=self.engine.get("router_replay", {}).get("mode") == "R3")
        return None if router == Router() else router

    @property
    def _mtp(self) -> Mtp | None:
        mtp = self.model["mtp"]
        return (
            Mtp(mtp["enable_train"], mtp["detach_encoder"], mtp["mtp_loss_scaling_factor"]) if mtp["enable"] else None
        )
