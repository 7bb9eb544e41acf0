"""What verl computes from a batch of responses: advantages, corrections, metrics and losses. Only ranks import this."""

import functools
import pickle
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from omegaconf import DictConfig, OmegaConf
from tensordict import TensorDict
from verl import DataProto
from verl.trainer.ppo import core_algos, metric_utils, ray_trainer, rollout_corr_helper
from verl.utils import tensordict_utils as tu
from verl.utils.config import omega_conf_to_dataclass
from verl.utils.debug.metrics import calculate_debug_metrics
from verl.utils.metric import Metric
from verl.workers.utils import losses

from ascend_hil.algorithm.rollouts import EXPERTS, PROMPT_WIDTH, Rollouts
from ascend_hil.subjects.verl_adapter.training import composed
from ascend_hil.training.setups import ACTOR, REF, ROLLOUT
from suites.algorithm.cases import DIVIDED_ROWS, WHOLE_ROWS, AlgorithmCase

_REQUIRED = (
    f"{ACTOR}.ppo_micro_batch_size_per_gpu=1",
    f"{REF}.log_prob_micro_batch_size_per_gpu=1",
    f"{ROLLOUT}.log_prob_micro_batch_size_per_gpu=1",
    f"{ROLLOUT}.name=vllm",
)


def config_with(options: dict[str, Any]) -> DictConfig:
    """What Hydra's `++` overrides give. It composes only once, as that takes longer than any case."""
    config: DictConfig = pickle.loads(_defaults())  # several times as fast as deepcopy
    for key, value in options.items():
        OmegaConf.update(config, key, value, force_add=True)
    return config


def advantages(case: AlgorithmCase, device: str) -> dict[str, np.ndarray]:
    algorithm = config_with(case.options).algorithm
    data = _as_data(case.batch, device)
    if algorithm.adv_estimator == "remax":
        data.batch["reward_baselines"] = _as_tensor(case.batch.greedy_scores, device)
    data = ray_trainer.compute_advantage(
        data,
        adv_estimator=algorithm.adv_estimator,
        gamma=algorithm.gamma,
        lam=algorithm.lam,
        norm_adv_by_std_in_grpo=algorithm.norm_adv_by_std_in_grpo,
        config=algorithm,
    )
    return {name: data.batch[name].cpu().numpy() for name in ("advantages", "returns")}


def penalised_rewards(case: AlgorithmCase, device: str) -> dict[str, Any]:
    algorithm = config_with(case.options).algorithm
    control = core_algos.get_kl_controller(algorithm.kl_ctrl)
    data, metrics = ray_trainer.apply_kl_penalty(_as_data(case.batch, device), control, algorithm.kl_penalty)
    return {"rewards": data.batch["token_level_rewards"].cpu().numpy(), "next coefficient": control.value, **metrics}


def corrected(case: AlgorithmCase, device: str) -> dict[str, Any]:
    data, metrics = rollout_corr_helper.compute_rollout_correction_and_add_to_batch(
        _as_data(case.batch, device), config_with(case.options).algorithm.rollout_correction
    )
    return {name: tensor.cpu().numpy() for name, tensor in data.batch.items()} | metrics


def batch_metrics(case: AlgorithmCase, device: str) -> dict[str, float]:
    data = _as_data(case.batch, device)
    data.batch["token_level_rewards"] = data.batch["token_level_scores"] - 0.125 * data.batch["response_mask"]
    data.batch["advantages"], data.batch["returns"] = (
        _as_tensor(values, device) for values in (case.batch.advantages, case.batch.returns)
    )
    return metric_utils.compute_data_metrics(data, use_critic=True) | calculate_debug_metrics(data)


def timings(case: AlgorithmCase, is_empty: bool) -> dict[str, float]:
    data, seconds = _as_data(case.batch, "cpu"), {"gen": 3.0, "update_actor": 5.0, "step": 10.0}
    if is_empty:
        data.batch["attention_mask"][:, PROMPT_WIDTH:] = 0
    data.meta_info["global_token_num"] = data.batch["attention_mask"].sum(1).tolist()
    throughput = metric_utils.compute_throughout_metrics(data, seconds, n_gpus=2)
    return metric_utils.compute_timing_metrics(data, seconds) | throughput


def gap_without_tokens(case: AlgorithmCase) -> dict[str, float]:
    data = _as_data(case.batch, "cpu")
    data.batch["response_mask"].zero_()
    return calculate_debug_metrics(data)


def expert_load(case: AlgorithmCase, device: str) -> dict[str, float]:
    routes = _as_tensor(np.pad(case.batch.routes, [(0, 0), (PROMPT_WIDTH, 0), (0, 0), (0, 0)]), device)
    return metric_utils.compute_rollout_moe_load_balance_metrics(
        routes, _as_tensor(case.batch.counted, device), EXPERTS
    )


def policy_loss(case: AlgorithmCase, divided: bool) -> dict[str, Any]:
    actor = config_with(case.options).actor_rollout_ref.actor
    outputs = {"log_probs": case.batch.log_probs, "entropy": case.batch.entropy}
    return _accumulated(lambda: partial(losses.ppo_loss, omega_conf_to_dataclass(actor)), outputs, case, divided)


def value_loss(case: AlgorithmCase, divided: bool) -> dict[str, Any]:
    critic = config_with(case.options).critic  # as a dataclass it would load a model
    return _accumulated(lambda: partial(losses.value_loss, critic), {"values": case.batch.values}, case, divided)


def distillation_loss(case: AlgorithmCase, divided: bool) -> dict[str, Any]:
    from verl.trainer.distillation.losses import distillation_ppo_loss  # not in every release

    config = config_with(case.options)
    settings = SimpleNamespace(distillation_loss=omega_conf_to_dataclass(config.distillation.distillation_loss))

    def function() -> Callable[..., Any]:
        return partial(distillation_ppo_loss, omega_conf_to_dataclass(config.actor_rollout_ref.actor), settings)

    return _accumulated(function, {"log_probs": case.batch.log_probs}, case, divided)


@functools.cache
def _defaults() -> bytes:
    return pickle.dumps(composed(_REQUIRED))


def _as_tensor(values: np.ndarray, device: str) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.float32 if values.dtype.kind == "f" else torch.int64).to(device)


def _as_data(batch: Rollouts, device: str) -> DataProto:
    prompts = np.arange(PROMPT_WIDTH)[::-1] < batch.prompt_lengths[:, None]
    columns = {
        "prompts": prompts,
        "responses": batch.present,
        "attention_mask": np.hstack([prompts, batch.present]),
        "response_mask": batch.counted,
        "token_level_scores": batch.scores,
        "token_level_rewards": batch.scores,
        "values": batch.values,
        "old_log_probs": batch.old,
        "ref_log_prob": batch.reference,
        "rollout_log_probs": batch.rollout,
        "sum_pi_squared": batch.squared_probs,
    }
    tensors = {name: _as_tensor(values, device) for name, values in columns.items()}
    return DataProto.from_dict(tensors, {"uid": batch.groups.astype(object), **batch.parts})


def _accumulated(
    new_function: Callable[[], Callable[..., Any]], outputs: dict[str, np.ndarray], case: AlgorithmCase, divided: bool
) -> dict[str, Any]:
    """Micro-batches add up, and ranks are averaged. The metrics are those of the last micro-batch."""
    batch, ranks, total = case.batch, DIVIDED_ROWS if divided else WHOLE_ROWS, 0.0
    leaves = {name: _as_tensor(values, "npu").requires_grad_() for name, values in outputs.items()}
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
        name: _jagged([_as_tensor(values[row, : batch.lengths[row]], "npu") for row in rows])
        for name, values in columns.items()
    }
    tensors["prompts"] = _jagged([torch.ones(batch.prompt_lengths[row], device="npu").long() for row in rows])
    tensors["teacher_logprobs"] = _for_whole_sequences(_as_tensor(batch.teacher[..., None], "npu"), batch, rows)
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
