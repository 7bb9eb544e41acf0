"""verl's loss functions on the device, called for each micro-batch as an engine does. Only ranks import this."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from verl.utils import tensordict_utils as tu
from verl.utils.config import omega_conf_to_dataclass
from verl.utils.metric import Metric
from verl.workers.utils import losses

from ascend_hil.algorithm.rollouts import Rollouts
from suites.algorithm.cases import AlgorithmCase
from suites.algorithm.verl_config import config_with
from suites.algorithm.verl_trainer import as_tensor

# The rows of each micro-batch on each rank. Their numbers of tokens and of sequences all differ.
_WHOLE = [[range(16)]]
_DIVIDED = [[range(1), range(1, 4), range(4, 8)], [range(8, 10), range(10, 15), range(15, 16)]]


def policy(case: AlgorithmCase, divided: bool) -> dict[str, Any]:
    actor = config_with(case.options).actor_rollout_ref.actor
    outputs = {"log_probs": case.batch.log_probs, "entropy": case.batch.entropy}
    return _accumulated(lambda: partial(losses.ppo_loss, omega_conf_to_dataclass(actor)), outputs, case, divided)


def value(case: AlgorithmCase, divided: bool) -> dict[str, Any]:
    critic = config_with(case.options).critic  # as a dataclass it would load a model
    return _accumulated(lambda: partial(losses.value_loss, critic), {"values": case.batch.values}, case, divided)


def distillation(case: AlgorithmCase, divided: bool) -> dict[str, Any]:
    from verl.trainer.distillation.losses import distillation_ppo_loss  # not in every release

    config = config_with(case.options)
    settings = SimpleNamespace(distillation_loss=omega_conf_to_dataclass(config.distillation.distillation_loss))

    def function() -> Callable[..., Any]:
        return partial(distillation_ppo_loss, omega_conf_to_dataclass(config.actor_rollout_ref.actor), settings)

    return _accumulated(function, {"log_probs": case.batch.log_probs}, case, divided)


def _accumulated(
    new_function: Callable[[], Callable[..., Any]], outputs: dict[str, np.ndarray], case: AlgorithmCase, divided: bool
) -> dict[str, Any]:
    """Micro-batches add up, and ranks are averaged. The metrics are those of the last micro-batch."""
    batch, ranks, total = case.batch, _DIVIDED if divided else _WHOLE, 0.0
    leaves = {name: as_tensor(values, "npu").requires_grad_() for name, values in outputs.items()}
    for micro_batches in ranks:
        function = new_function()  # each rank has its own config, which the loss writes to
        for rows in micro_batches:
            given = {name: _for_whole_sequences(leaf, batch, rows) for name, leaf in leaves.items()}
            loss, metrics = function(model_output=given, data=_micro_batch(batch, rows, len(ranks), case.weighted))
            (loss / len(ranks)).backward()
            total += loss.item() / len(ranks)
    gradients = zip(("gradient", "gradient of the entropy"), leaves.values(), strict=False)
    reported = {name: each.aggregate() if isinstance(each, Metric) else each for name, each in metrics.items()}
    return {"loss": total, **{name: leaf.grad.cpu().numpy() for name, leaf in gradients}, **reported}


def _micro_batch(batch: Rollouts, rows: range, ranks: int, weighted: bool) -> TensorDict:
    columns = {
        "responses": batch.present,
        "response_mask": batch.counted,
        "old_log_probs": batch.old,
        "ref_log_prob": batch.reference,
        "advantages": batch.advantages,
        "values": batch.old_values,
        "returns": batch.returns,
        **({"rollout_is_weights": batch.importance} if weighted else {}),
    }
    tensors = {
        name: _jagged([as_tensor(values[row, : batch.lengths[row]], "npu") for row in rows])
        for name, values in columns.items()
    }
    tensors["prompts"] = _jagged([torch.ones(batch.prompt_lengths[row], device="npu").long() for row in rows])
    tensors["teacher_logprobs"] = _for_whole_sequences(as_tensor(batch.teacher[..., None], "npu"), batch, rows)
    whole = {"dp_size": ranks, "batch_num_tokens": int(batch.counted.sum()), "global_batch_size": len(batch.lengths)}
    return tu.get_tensordict(tensors, whole)


def _for_whole_sequences(values: torch.Tensor, batch: Rollouts, rows: range) -> torch.Tensor:
    """A model has an output at each token, which is about the next one. Those outside the response must not count."""
    filler = values.new_full(values.shape[1:], 7.0)
    return _jagged(
        [
            torch.cat([filler[: batch.prompt_lengths[row] - 1], values[row, : batch.lengths[row]], filler[:1]])
            for row in rows
        ]
    )


def _jagged(rows: list[torch.Tensor]) -> torch.Tensor:
    return torch.nested.as_nested_tensor(rows, layout=torch.jagged)
