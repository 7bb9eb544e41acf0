"""Feeds a spec to verl's worker, whichever its engine, and traces what it does. Only ranks import this."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from omegaconf import OmegaConf
from tensordict import TensorDict
from verl import DataProto
from verl.utils import tensordict_utils as tu
from verl.workers.utils.losses import sft_loss

from ascend_hil.training import feeds
from ascend_hil.training import trace as names
from ascend_hil.training.activations import watched
from ascend_hil.training.batches import Sample, batch
from ascend_hil.training.driver import WorkerGroup, driver_of, from_all_ranks
from ascend_hil.training.setups import ACTOR
from ascend_hil.training.spec import TrainingSpec
from ascend_hil.training.trace import StepTrace, Trace, digests
from ascend_hil.training.verl_worker import VerlWorker

Reader = Callable[[Any], Iterable[tuple[str, torch.Tensor]]]  # from an engine, whole tensors by transformers name


class WrongTokenCount(AssertionError):
    """The engine did not give one log-prob for each token."""


_OUTPUTS = {"log_probs": names.LOG_PROBS, "entropy": names.ENTROPY, "sum_pi_squared": names.SQUARED_PROBS}
_METRICS = {
    "loss": names.LOSS,
    "grad_norm": names.GRADIENT_NORM,
    "lr": names.NEXT_RATE,
    "actor/pg_loss": names.POLICY_LOSS,
    "actor/entropy_loss": names.ENTROPY_TERM,
    "kl_loss": names.KL_TERM,
}


@dataclass
class Trainer:
    """Every rank makes the same calls."""

    job: VerlWorker
    spec: TrainingSpec
    read_weights: Reader
    read_gradients: Reader  # called just before the engine's optimizer_step
    metrics: dict[str, Any] = field(default_factory=dict)  # of the last update, on the ranks that report them
    _prepared: DataProto | None = None  # the padded batch, with what the forward pass has added
    watches_layers: bool = True

    def __post_init__(self) -> None:
        self.worker = self.job.training_worker
        self._group = WorkerGroup(self.job)
        self._driver = driver_of(self._group)
        self._padded = self.spec.ppo is not None and not self.job.config.trainer.get("use_v1")
        if self.spec.ppo is None:
            self.worker.set_loss_fn(partial(sft_loss, config=None))

    def run(self, steps: Iterable[int] | None = None) -> Trace:
        trace = Trace(digests(self.read_weights(self.worker.engine)) if self.spec.trains else {})
        for number in range(self.spec.steps) if steps is None else steps:
            trace.steps[number] = self.step(number)
        return trace

    def step(self, number: int) -> StepTrace:
        """As in RL: a forward pass for the old log-probs, then the update."""
        step = self.forward_step(number)
        if self.spec.trains:
            with self._watched(step):
                self._update(number, step)
            step.weights = digests(self.read_weights(self.worker.engine))
        return step

    def forward_step(self, number: int, **flags: Any) -> StepTrace:
        step = StepTrace()
        with self._watched(step):
            step.tokens = self.infer(number, **flags)
        return step

    def infer(self, number: int, **flags: Any) -> dict[str, dict[int, np.ndarray]]:
        squares = OmegaConf.select(self.job.config, f"{ACTOR}.calculate_sum_pi_squared", default=False)
        keys = ["log_probs", "entropy", *["sum_pi_squared"] * squares]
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

    def inputs(self, number: int) -> TensorDict:
        """This rank's share of a batch, without padding."""
        return feeds.collated(self.spec, list(self._share(number).values()))

    def _watched(self, step: StepTrace) -> AbstractContextManager[None]:
        return watched(self.worker.engine.module if self.watches_layers else [], self.spec, step.passes)

    def _infer_through_the_driver(self, number: int, flags: dict[str, Any]) -> TensorDict | None:
        data = feeds.padded(self.spec, batch(self.spec, number))
        data.meta_info |= flags
        if self.spec.trains:
            self._prepared = data.union(self._driver._compute_old_log_prob(data)[0])
        else:
            self._driver._compute_ref_log_prob(data)
        return self._group.own_output

    def _share(self, number: int) -> dict[int, Sample]:
        engine, samples = self.worker.engine, batch(self.spec, number)
        mine = np.split(np.arange(len(samples)), engine.get_data_parallel_size())[engine.get_data_parallel_rank()]
        return {int(index): samples[index] for index in mine}

    def _update(self, number: int, step: StepTrace) -> None:
        engine = self.worker.engine
        optimizer_step = engine.optimizer_step

        def read_then_step() -> Any:
            step.gradients = digests(self.read_gradients(engine))
            return optimizer_step()

        engine.optimizer_step = read_then_step
        try:
            output = self._train(number, step)
        finally:
            engine.optimizer_step = optimizer_step
        if output is not None:
            self.metrics = metrics = tu.get(output, "metrics")
            step.scalars = {name: float(np.sum(metrics[key])) for key, name in _METRICS.items() if key in metrics}
            step.scalars[names.NEXT_RATE] /= self.spec.learning_rate

    def _train(self, number: int, step: StepTrace) -> TensorDict | None:
        if self._padded:
            return self._train_through_the_driver(number)
        data = self.inputs(number)
        if self.spec.ppo is None:
            tu.assign_non_tensor(data, update_lr_scheduler=True)
            return self.worker.train_batch(data)
        share, inferred = self._share(number), from_all_ranks(step.tokens.get(names.LOG_PROBS, {}))
        samples = list(share.values())
        own = [inferred[index][sample.prompt_length - 1 :] for index, sample in share.items()]
        data["prompts"] = feeds.jagged(sample.tokens[: sample.prompt_length] for sample in samples)
        data["responses"] = feeds.jagged(sample.tokens[sample.prompt_length :] for sample in samples)
        data["response_mask"] = feeds.jagged(sample.counted for sample in samples)
        for key, rows in self._policy_columns(samples, own).items():
            data[key] = feeds.jagged(rows)
        actor = self.job.config.actor_rollout_ref.actor
        entropy = actor.calculate_entropy or actor.entropy_coeff != 0  # as the trainer decides
        tu.assign_non_tensor(data, calculate_entropy=entropy, mini_batch_size=len(self.spec.lengths))
        return self.job.worker.update_actor(data)

    def _train_through_the_driver(self, number: int) -> TensorDict | None:
        assert self._prepared is not None, "the forward pass comes first"
        samples, inferred = batch(self.spec, number), self._prepared.batch["old_log_probs"]
        own = [row[: len(sample.counted)].numpy() for sample, row in zip(samples, inferred, strict=True)]
        for key, rows in self._policy_columns(samples, own).items():
            self._prepared.batch[key] = feeds.right_padded(rows, inferred.shape[1])
        self._driver._update_actor(self._prepared)
        return self._group.own_output

    def _policy_columns(self, samples: Sequence[Sample], own: Sequence[np.ndarray]) -> dict[str, list[np.ndarray]]:
        rows = []
        for sample, log_probs in zip(samples, own, strict=True):
            if len(log_probs) != (wanted := len(sample.counted)):
                raise WrongTokenCount(f"verl gives {len(log_probs)} log-probs for a response of {wanted} tokens")
            rows.append(feeds.policy_fields(self.spec, sample, log_probs))
        return {key: [row[key] for row in rows] for key in rows[0]}


def use_full_fp32() -> None:
    """By default torch_npu rounds the fp32 inputs of a convolution to HF32, as CUDA does to TF32."""
    torch.npu.conv.allow_hf32 = False
    torch.npu.matmul.allow_hf32 = False


def erf_gelu(x: torch.Tensor) -> torch.Tensor:
    """The exact GELU. For torch's own, torch_npu computes the tanh formula on A2 and A3."""
    return (x.float() * (1 + torch.erf(x.float() * 0.5**0.5)) / 2).to(x.dtype)
