"""verl's critic, configured and fed by its own trainer. Only ranks import this."""

import contextlib
import re
from collections.abc import Callable, Iterable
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

from ascend_hil.models.tiny import tokenizer_for
from ascend_hil.subjects.verl_adapter.training import composed
from ascend_hil.training import feeds
from ascend_hil.training.activations import watched
from ascend_hil.training.batches import batch
from ascend_hil.training.critic import HEAD, VALUES, critic_overrides
from ascend_hil.training.driver import WorkerGroup, driver_of
from ascend_hil.training.setups import MODEL, EngineSetup, override
from ascend_hil.training.spec import TrainingSpec
from ascend_hil.training.trace import GRADIENT_NORM, LOSS, StepTrace, Tensors, Trace, digests
from ascend_hil.training.verl_steps import Reader, use_full_fp32


class _Configured(Exception):
    """The trainer has configured its workers, and would now start them on Ray."""


class _CriticGroup(WorkerGroup):
    def infer_batch(self, data: Any) -> Any:
        return SimpleNamespace(get=lambda: self._call(self.job.training_worker.infer_batch, data))

    def train_mini_batch(self, data: Any) -> Any:
        return SimpleNamespace(get=lambda: self._call(self.job.training_worker.train_mini_batch, data))


def start_critic(scratch: Path, spec: TrainingSpec, setup: EngineSetup, prepare: Callable[[Any], None]) -> Any:
    """verl's trainer, with a critic alone. `prepare` gets the engine before it builds its model."""
    use_full_fp32()
    folder = spec.model.folder(scratch)
    paths = {"path": folder, "tokenizer_path": tokenizer_for(folder, scratch)}
    overrides = [*setup.overrides(spec), *(override(f"{MODEL}.{key}", str(path)) for key, path in paths.items())]
    job: Any = SimpleNamespace(config=composed(critic_overrides(overrides)))
    driver = driver_of(group := _CriticGroup(job))
    driver.critic_wg, job.training_worker = group, TrainingWorker(_worker_config(driver))
    prepare(job.training_worker.engine)
    torch.manual_seed(0)  # verl draws the value head, and the size of a known error depends on it
    job.training_worker.reset()
    critic = omega_conf_to_dataclass(job.config.critic)
    job.training_worker.set_loss_fn(lambda **given: value_loss(critic, **given))
    return driver


def train_one_step(driver: Any, spec: TrainingSpec, read_weights: Reader, read_gradients: Reader) -> Trace:
    engine, samples = driver.critic_wg.job.training_worker.engine, batch(spec, 0)
    data, step = feeds.padded(spec, samples), StepTrace()
    with watched(engine.module, spec, step.passes):
        values = driver._compute_values(data).batch["values"]
    own = [row[: len(sample.counted)].numpy().copy() for sample, row in zip(samples, values, strict=True)]
    step.tokens[VALUES] = dict(enumerate(own))
    trace = Trace(_named(read_weights(engine)), {0: step})
    old = [row - sample.log_ratio_to_old for sample, row in zip(samples, own, strict=True)]
    data.batch["values"] = feeds.right_padded(old, values.shape[1])
    data.batch["returns"] = feeds.right_padded([sample.advantages for sample in samples], values.shape[1])
    optimizer_step = engine.optimizer_step

    def read_then_step() -> Any:
        step.gradients = _named(read_gradients(engine))
        return optimizer_step()

    with patch.object(engine, "optimizer_step", read_then_step), watched(engine.module, spec, step.passes):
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


def _named(tensors: Iterable[tuple[str, torch.Tensor]]) -> Tensors:
    return digests((re.sub(r"^(score|lm_head)\.", HEAD, name), tensor) for name, tensor in tensors)
