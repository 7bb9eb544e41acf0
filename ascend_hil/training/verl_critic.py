"""verl's critic, configured and fed by verl's own trainer. Only ranks import this."""

import contextlib
import re
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from verl.trainer.ppo import ray_trainer
from verl.utils.config import omega_conf_to_dataclass
from verl.workers.engine_workers import TrainingWorker
from verl.workers.utils.losses import value_loss

from ascend_hil.subjects.verl_adapter.training import composed
from ascend_hil.training import verl_driver
from ascend_hil.training.activations import watched
from ascend_hil.training.batches import batch
from ascend_hil.training.engine import Engine, Named, engine_class
from ascend_hil.training.setups import EngineSetup, critic_overrides
from ascend_hil.training.spec import TrainingSpec
from ascend_hil.training.trace import CRITIC_HEAD, GRADIENT_NORM, LOSS, VALUES, StepTrace, Tensors, Trace, digests
from ascend_hil.training.verl_driver import WorkerGroup
from ascend_hil.training.verl_steps import model_paths, use_full_fp32


class _Configured(Exception):
    """The trainer has configured its workers, and would now start them on Ray."""


class _CriticGroup(WorkerGroup):
    def infer_batch(self, data: Any) -> Any:
        return SimpleNamespace(get=lambda: self._call(self.worker.infer_batch, data))

    def train_mini_batch(self, data: Any) -> Any:
        return SimpleNamespace(get=lambda: self._call(self.worker.train_mini_batch, data))


def start_critic(scratch: Path, spec: TrainingSpec, setup: EngineSetup) -> tuple[Any, Engine]:
    """Returns verl's trainer, which has a critic and no other worker, and the critic's engine."""
    use_full_fp32()
    config = composed(critic_overrides([*setup.overrides(spec), *model_paths(scratch, spec)]))
    group = _CriticGroup(worker=None, engine=None)  # only the trainer can configure the worker
    driver = verl_driver.driver_of(group, config)
    worker = TrainingWorker(_worker_config(driver))
    driver.critic_wg, group.worker, group.engine = group, worker, worker.engine
    engine = engine_class(setup)(worker.engine, spec, setup, is_critic=True)
    engine.before_building()
    torch.manual_seed(0)  # verl draws the value head, and the size of a known error depends on it
    worker.reset()
    engine.after_building()
    critic = omega_conf_to_dataclass(config.critic)
    worker.set_loss_fn(lambda **given: value_loss(critic, **given))
    return driver, engine


def critic_step(driver: Any, engine: Engine) -> Trace:
    spec, samples = engine.spec, batch(engine.spec, 0)
    data, step = verl_driver.padded(spec, samples), StepTrace()
    with watched(engine.verl.module, spec, step.passes):
        values = driver._compute_values(data).batch["values"]
    own = [row[: len(sample.counted)].numpy().copy() for sample, row in zip(samples, values, strict=True)]
    step.tokens[VALUES] = dict(enumerate(own))
    trace = Trace(_named(engine.weights()), {0: step})
    old = [row - sample.log_ratio_to_old for sample, row in zip(samples, own, strict=True)]
    data.batch["values"] = verl_driver.right_padded(old, values.shape[1])
    data.batch["returns"] = verl_driver.right_padded([sample.advantages for sample in samples], values.shape[1])
    optimizer_step = engine.verl.optimizer_step

    def read_then_step() -> Any:
        step.gradients = _named(engine.gradients())
        return optimizer_step()

    with patch.object(engine.verl, "optimizer_step", read_then_step), watched(engine.verl.module, spec, step.passes):
        metrics = driver._update_critic(data).meta_info["metrics"]
    step.scalars = {LOSS: float(np.sum(metrics["critic/vf_loss"])), GRADIENT_NORM: metrics["critic/grad_norm"][0]}
    return trace


def _worker_config(driver: Any) -> Any:
    pool, roles = "pool", ray_trainer.Role
    driver.resource_pool_manager = SimpleNamespace(
        resource_pool_dict={pool: pool}, get_resource_pool=lambda role: pool, create_resource_pool=lambda: None
    )
    driver.role_worker_mapping = dict.fromkeys((roles.ActorRollout, roles.Critic))
    driver.hybrid_engine, driver.use_critic, driver.use_reference_policy, driver.device_name = True, True, False, "npu"
    with (
        patch.object(ray_trainer, "create_colocated_worker_cls", side_effect=_Configured),
        contextlib.suppress(_Configured),
    ):
        driver.init_workers()
    return driver.resource_pool_to_cls[pool][str(roles.Critic)].kwargs["config"]


def _named(tensors: Named) -> Tensors:
    return digests((re.sub(r"^(score|lm_head)\.", CRITIC_HEAD, name), tensor) for name, tensor in tensors)
