"""Starts verl's worker on either engine, feeds it a spec's batches, and traces what it does. Only ranks import this."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from omegaconf import DictConfig, OmegaConf
from tensordict import TensorDict
from verl import DataProto
from verl.utils import tensordict_utils as tu
from verl.utils.config import validate_config
from verl.workers.engine_workers import ActorRolloutRefWorker, TrainingWorker
from verl.workers.utils.losses import sft_loss

from ascend_hil.models.tiny import tokenizer_for
from ascend_hil.subjects.verl_adapter.training import composed
from ascend_hil.training import verl_driver
from ascend_hil.training.activations import watched
from ascend_hil.training.batches import Sample, batch
from ascend_hil.training.engine import Engine, engine_class
from ascend_hil.training.setups import ACTOR, MODEL, EngineSetup, override
from ascend_hil.training.spec import TrainingSpec
from ascend_hil.training.trace import (
    ENTROPY,
    ENTROPY_TERM,
    GRADIENT_NORM,
    KL_TERM,
    LOG_PROBS,
    LOSS,
    NEXT_RATE,
    POLICY_LOSS,
    SQUARED_PROBS,
    StepTrace,
    Tensors,
    Trace,
    digests,
)

_OUTPUTS = {"log_probs": LOG_PROBS, "entropy": ENTROPY, "sum_pi_squared": SQUARED_PROBS}
_METRICS = {
    "loss": LOSS,
    "grad_norm": GRADIENT_NORM,
    "lr": NEXT_RATE,
    "actor/pg_loss": POLICY_LOSS,
    "actor/entropy_loss": ENTROPY_TERM,
    "kl_loss": KL_TERM,
}


class WrongTokenCount(AssertionError):
    """The engine did not give one log-prob for each token."""


def start_trainer(
    scratch: Path, spec: TrainingSpec, setup: EngineSetup, *overrides: str, worker_class: type = ActorRolloutRefWorker
) -> "Trainer":
    """Builds verl's worker from Hydra overrides, as a job does. It joins the process group in the environment."""
    kind = engine_class(setup)
    config = composed([*kind.default_overrides, *setup.overrides(spec), *overrides, *model_paths(scratch, spec)])
    validate_config(config, use_reference_policy=not spec.trains, use_critic=False)
    rl_worker = worker_class(config.actor_rollout_ref, role="actor" if spec.trains else "ref")
    build, engines = TrainingWorker.reset, []

    def prepare_and_build(worker: TrainingWorker) -> None:
        if spec.precision == "fp32":
            use_full_fp32()
        engines.append(kind(worker.engine, spec, setup))
        engines[-1].before_building()
        build(worker)

    with patch.object(TrainingWorker, "reset", prepare_and_build):
        rl_worker.init_model()
    (engine,) = engines
    engine.after_building()
    return Trainer(config, rl_worker, engine, spec)


def model_paths(scratch: Path, spec: TrainingSpec) -> list[str]:
    """Overrides that name the model and its tokenizer. A tiny model is first written into `scratch`."""
    folder = spec.model.folder(scratch)
    paths = {"path": folder, "tokenizer_path": tokenizer_for(folder, scratch)}
    return [override(f"{MODEL}.{key}", str(path)) for key, path in paths.items()]


@dataclass
class Trainer:
    """Every rank makes the same calls."""

    config: DictConfig  # the whole of it, as `main_ppo` gets it
    rl_worker: ActorRolloutRefWorker  # with an actor or a reference policy, and no rollout
    engine: Engine
    spec: TrainingSpec
    reads_tensors: bool = True  # weights, gradients and hidden states
    _prepared: DataProto | None = None  # the padded batch, with what the forward pass has added

    def __post_init__(self) -> None:
        self.worker: TrainingWorker = self.rl_worker.actor or self.rl_worker.ref
        self._group = verl_driver.WorkerGroup(self.rl_worker, self.engine.verl)
        self._driver = verl_driver.driver_of(self._group, self.config)
        self._padded = self.spec.ppo is not None and not self.config.trainer.get("use_v1")
        if self.spec.ppo is None:
            self.worker.set_loss_fn(partial(sft_loss, config=None))

    def run(self, steps: Iterable[int] | None = None) -> Trace:
        trace = Trace(self.weights() if self.spec.trains else {}, weights_in=self.engine.weights_in)
        for number in range(self.spec.steps) if steps is None else steps:
            trace.steps[number] = self.step(number)
        return trace

    def step(self, number: int) -> StepTrace:
        """As in RL: a forward pass for the old log-probs, then the update."""
        step = self.forward_step(number)
        if self.spec.trains:
            with self._watched(step):
                self._update(number, step)
            step.weights = self.weights()
        return step

    def forward_step(self, number: int, **flags: Any) -> StepTrace:
        step = StepTrace()
        with self._watched(step):
            step.tokens = self.infer(number, **flags)
        return step

    def infer(self, number: int, **flags: Any) -> dict[str, dict[int, np.ndarray]]:
        squares = OmegaConf.select(self.config, f"{ACTOR}.calculate_sum_pi_squared", default=False)
        keys = ["log_probs", "entropy", "sum_pi_squared"] if squares else ["log_probs", "entropy"]
        if self._padded:
            output = self._infer_through_the_driver(number, flags)
            keys = keys if self.spec.trains else keys[:1]
        else:
            data = self.inputs(number)
            tu.assign_non_tensor(data, compute_loss=False, calculate_entropy=True, calculate_sum_pi_squared=squares)
            tu.assign_non_tensor(data, **flags)
            output = self.worker.infer_batch(data)
        if output is None:  # of the ranks that share a sequence, one has the outputs
            return {}
        return {
            _OUTPUTS[key]: {
                index: row[:-1].float().numpy().copy()
                for index, row in zip(self._share(number), output[key].unbind(), strict=True)
            }
            for key in keys
        }

    def weights(self) -> Tensors:
        return digests(self.engine.weights()) if self.reads_tensors else {}

    def inputs(self, number: int) -> TensorDict:
        """This rank's share of a batch, without padding."""
        return verl_driver.collated(self.spec, list(self._share(number).values()))

    def _watched(self, step: StepTrace) -> AbstractContextManager[None]:
        return watched(self.engine.verl.module if self.reads_tensors else [], self.spec, step.passes)

    def _infer_through_the_driver(self, number: int, flags: dict[str, Any]) -> TensorDict | None:
        data = verl_driver.padded(self.spec, batch(self.spec, number))
        data.meta_info |= flags
        if self.spec.trains:
            self._prepared = data.union(self._driver._compute_old_log_prob(data)[0])
        else:
            self._driver._compute_ref_log_prob(data)
        return self._group.own_output

    def _share(self, number: int) -> dict[int, Sample]:
        engine, samples = self.engine.verl, batch(self.spec, number)
        mine = np.split(np.arange(len(samples)), engine.get_data_parallel_size())[engine.get_data_parallel_rank()]
        return {int(index): samples[index] for index in mine}

    def _update(self, number: int, step: StepTrace) -> None:
        engine, optimizer_step = self.engine.verl, self.engine.verl.optimizer_step

        def read_then_step() -> Any:
            if self.reads_tensors:
                step.gradients = digests(self.engine.gradients())
            return optimizer_step()

        with patch.object(engine, "optimizer_step", read_then_step):
            output = self._train(number, step)
        if output is not None:
            metrics = tu.get(output, "metrics")
            step.scalars = {name: float(np.sum(metrics[key])) for key, name in _METRICS.items() if key in metrics}
            step.scalars[NEXT_RATE] /= self.spec.learning_rate

    def _train(self, number: int, step: StepTrace) -> TensorDict | None:
        if self._padded:
            return self._train_through_the_driver(number)
        data = self.inputs(number)
        if self.spec.ppo is None:
            tu.assign_non_tensor(data, update_lr_scheduler=True)
            return self.worker.train_batch(data)
        share, inferred = self._share(number), verl_driver.from_all_ranks(step.tokens.get(LOG_PROBS, {}))
        samples = list(share.values())
        own = [inferred[index][sample.prompt_length - 1 :] for index, sample in share.items()]
        data["prompts"] = verl_driver.jagged(sample.tokens[: sample.prompt_length] for sample in samples)
        data["responses"] = verl_driver.jagged(sample.tokens[sample.prompt_length :] for sample in samples)
        data["response_mask"] = verl_driver.jagged(sample.counted for sample in samples)
        for key, rows in self._policy_columns(samples, own).items():
            data[key] = verl_driver.jagged(rows)
        actor = self.config.actor_rollout_ref.actor
        entropy = actor.calculate_entropy or actor.entropy_coeff != 0  # as the trainer decides
        tu.assign_non_tensor(data, calculate_entropy=entropy, mini_batch_size=len(self.spec.lengths))
        return self.rl_worker.update_actor(data)

    def _train_through_the_driver(self, number: int) -> TensorDict | None:
        assert self._prepared is not None, "the forward pass comes first"
        samples, inferred = batch(self.spec, number), self._prepared.batch["old_log_probs"]
        own = [row[: len(sample.counted)].numpy() for sample, row in zip(samples, inferred, strict=True)]
        for key, rows in self._policy_columns(samples, own).items():
            self._prepared.batch[key] = verl_driver.right_padded(rows, inferred.shape[1])
        self._driver._update_actor(self._prepared)
        return self._group.own_output

    def _policy_columns(self, samples: Sequence[Sample], own: Sequence[np.ndarray]) -> dict[str, list[np.ndarray]]:
        rows = []
        for sample, log_probs in zip(samples, own, strict=True):
            if len(log_probs) != (wanted := len(sample.counted)):
                raise WrongTokenCount(f"verl gives {len(log_probs)} log-probs for a response of {wanted} tokens")
            rows.append(verl_driver.policy_fields(self.spec, sample, log_probs))
        return {key: [row[key] for row in rows] for key in rows[0]}


def use_full_fp32() -> None:
    """By default torch_npu rounds the fp32 inputs of a convolution to HF32, as CUDA does to TF32."""
    torch.npu.conv.allow_hf32 = False
    torch.npu.matmul.allow_hf32 = False


def erf_gelu(x: torch.Tensor) -> torch.Tensor:
    """The exact GELU. For torch's own, torch_npu computes the tanh formula on A2 and A3."""
    return (x.float() * (1 + torch.erf(x.float() * 0.5**0.5)) / 2).to(x.dtype)
