"""Feeds a recipe to verl's TrainingWorker, whichever its engine, and traces what it does. Only ranks import this."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from verl.utils import tensordict_utils as tu
from verl.workers.config import ActorConfig
from verl.workers.utils.losses import ppo_loss, sft_loss

from suites.training import trace as names
from suites.training.batches import Sample, batch
from suites.training.recipe import Recipe
from suites.training.trace import Step, Trace, digests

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
    """Every rank makes the same calls. `worker` has been reset."""

    worker: Any
    recipe: Recipe
    read_weights: Reader
    read_gradients: Reader  # called just before the engine's optimizer_step
    inference_flags: dict[str, Any] = field(default_factory=lambda: {"calculate_entropy": True})

    def __post_init__(self) -> None:
        self.worker.set_loss_fn(loss_function(self.recipe))

    def run(self, steps: Iterable[int] | None = None) -> Trace:
        trace = Trace(digests(self.read_weights(self.worker.engine)) if self.recipe.trains else {})
        for number in range(self.recipe.steps) if steps is None else steps:
            trace.steps[number] = self.step(number)
        return trace

    def step(self, number: int) -> Step:
        """As in RL: a forward pass for the old log-probs, then the update."""
        step = Step(self.infer(number))
        if self.recipe.trains:
            self._update(number, step)
            step.weights = digests(self.read_weights(self.worker.engine))
        return step

    def infer(self, number: int, **flags: Any) -> dict[str, dict[int, np.ndarray]]:
        data = self.inputs(number)
        tu.assign_non_tensor(data, compute_loss=False, **self.inference_flags, **flags)
        output = self.worker.infer_batch(data)
        if output is None:  # of the ranks that share a sequence, one has the outputs
            return {}
        keys = ["log_probs", *(key for key in _OUTPUTS if self.inference_flags.get(f"calculate_{key}"))]
        return {
            _OUTPUTS[key]: {
                index: row[:-1].float().numpy().copy()
                for index, row in zip(self._share(number), output[key].unbind(), strict=True)
            }
            for key in keys
        }

    def inputs(self, number: int) -> TensorDict:
        """This rank's share of a batch, as verl's SFT trainer or its agent loop would send it."""
        samples, recipe = list(self._share(number).values()), self.recipe
        positions = [sample.positions if recipe.pictures else sample.positions[0] for sample in samples]
        counted = [each.counted if recipe.ppo else np.pad(each.counted, (each.prompt_length, 0)) for each in samples]
        rows: dict[str, Any] = {
            "input_ids": _jagged(sample.tokens for sample in samples),
            "position_ids": _jagged(positions),
            "loss_mask": _jagged(counted),
        }
        whole = {"global_token_num": list(recipe.lengths), "global_batch_size": len(recipe.lengths)}
        if len(recipe.temperatures) > 1:
            rows["temperature"] = torch.tensor([sample.temperature for sample in samples])
        else:
            whole["temperature"] = recipe.temperatures[0]
        if recipe.pictures:
            rows["multi_modal_inputs"] = [{k: torch.from_numpy(v) for k, v in each.picture.items()} for each in samples]
        return tu.get_tensordict(rows, whole)

    def _share(self, number: int) -> dict[int, Sample]:
        engine, samples = self.worker.engine, batch(self.recipe, number)
        mine = np.split(np.arange(len(samples)), engine.get_data_parallel_size())[engine.get_data_parallel_rank()]
        return {int(index): samples[index] for index in mine}

    def _update(self, number: int, step: Step) -> None:
        engine = self.worker.engine
        optimizer_step = engine.optimizer_step

        def read_then_step() -> Any:
            step.gradients = digests(self.read_gradients(engine))
            return optimizer_step()

        engine.optimizer_step = read_then_step
        try:
            output = self._policy_update(number, step) if self.recipe.ppo else self._supervised_update(number)
        finally:
            engine.optimizer_step = optimizer_step
        if output is not None:
            metrics = tu.get(output, "metrics")
            step.scalars = {name: float(np.sum(metrics[key])) for key, name in _METRICS.items() if key in metrics}
            step.scalars[names.NEXT_RATE] /= self.recipe.learning_rate

    def _supervised_update(self, number: int) -> TensorDict | None:
        data = self.inputs(number)
        tu.assign_non_tensor(data, update_lr_scheduler=True)
        return self.worker.train_batch(data)

    def _policy_update(self, number: int, step: Step) -> TensorDict | None:
        share, data = self._share(number), self.inputs(number)
        samples, inferred = list(share.values()), _from_all_ranks(step.tokens.get(names.LOG_PROBS, {}))
        own = [(sample, inferred[index][sample.prompt_length - 1 :]) for index, sample in share.items()]
        for sample, log_probs in own:
            wanted = len(sample.log_ratio_to_old)
            if len(log_probs) != wanted:
                raise WrongTokenCount(f"verl gives {len(log_probs)} log-probs for a response of {wanted} tokens")
        data["prompts"] = _jagged(sample.tokens[: sample.prompt_length] for sample in samples)
        data["responses"] = _jagged(sample.tokens[sample.prompt_length :] for sample in samples)
        data["response_mask"] = _jagged(sample.counted for sample in samples)
        data["advantages"] = _jagged(sample.advantages for sample in samples)
        data["old_log_probs"] = _jagged(log_probs - sample.log_ratio_to_old for sample, log_probs in own)
        data["ref_log_prob"] = _jagged(log_probs - sample.log_ratio_to_reference for sample, log_probs in own)
        if self.recipe.ppo and self.recipe.ppo.weighted:
            data["rollout_is_weights"] = _jagged(sample.importance for sample in samples)
        tu.assign_non_tensor(data, calculate_entropy=True, mini_batch_size=len(self.recipe.lengths))
        return self.worker.train_mini_batch(data)


def use_full_fp32() -> None:
    """By default torch_npu rounds the fp32 inputs of a convolution to HF32, as CUDA does to TF32."""
    torch.npu.conv.allow_hf32 = False
    torch.npu.matmul.allow_hf32 = False


def erf_gelu(x: torch.Tensor) -> torch.Tensor:
    """The exact GELU. For torch's own, torch_npu computes the tanh formula on A2 and A3."""
    return (x.float() * (1 + torch.erf(x.float() * 0.5**0.5)) / 2).to(x.dtype)


def loss_function(recipe: Recipe) -> Callable[..., Any]:
    if recipe.ppo is None:
        return partial(sft_loss, config=None)
    actor = ActorConfig(
        strategy="unused by the loss",
        rollout_n=1,
        use_dynamic_bsz=True,
        clip_ratio_low=recipe.ppo.clip_low,
        clip_ratio_high=recipe.ppo.clip_high,
        clip_ratio_c=recipe.ppo.clip_dual,
        loss_agg_mode=recipe.ppo.mean,
        entropy_coeff=recipe.ppo.entropy_bonus,
        use_kl_loss=True,
        kl_loss_coef=recipe.ppo.kl_penalty,
    )
    return partial(ppo_loss, config=actor)


def _jagged(rows: Iterable[np.ndarray]) -> torch.Tensor:
    """Ragged in the last dimension, which torch cannot infer from a single row."""
    tensors = [torch.from_numpy(row) for row in rows]
    offsets = torch.tensor([0, *(tensor.shape[-1] for tensor in tensors)]).cumsum(0)
    return torch.nested.nested_tensor_from_jagged(torch.cat(tensors, -1), offsets, jagged_dim=tensors[0].ndim)


def _from_all_ranks(mine: dict[int, np.ndarray]) -> dict[int, np.ndarray]:
    shares: list[Any] = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(shares, mine)
    return {index: values for share in shares for index, values in share.items()}
