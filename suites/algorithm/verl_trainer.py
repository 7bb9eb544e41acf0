"""What verl's trainer computes from a batch of responses. Only ranks import this."""

from typing import Any

import numpy as np
import torch
from verl import DataProto
from verl.trainer.ppo import core_algos, metric_utils, ray_trainer, rollout_corr_helper
from verl.utils.debug.metrics import calculate_debug_metrics

from ascend_hil.algorithm.rollouts import EXPERTS, PROMPT_WIDTH, Rollouts
from suites.algorithm.cases import AlgorithmCase
from suites.algorithm.verl_config import config_with


def advantages(case: AlgorithmCase, device: str) -> dict[str, np.ndarray]:
    algorithm = config_with(case.options).algorithm
    data = _as_data(case.batch, device)
    if algorithm.adv_estimator == "remax":
        data.batch["reward_baselines"] = as_tensor(case.batch.greedy_scores, device)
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
        as_tensor(values, device) for values in (case.batch.advantages, case.batch.returns)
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
    routes = as_tensor(np.pad(case.batch.routes, [(0, 0), (PROMPT_WIDTH, 0), (0, 0), (0, 0)]), device)
    return metric_utils.compute_rollout_moe_load_balance_metrics(routes, as_tensor(case.batch.counted, device), EXPERTS)


def as_tensor(values: np.ndarray, device: str) -> torch.Tensor:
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
    tensors = {name: as_tensor(values, device) for name, values in columns.items()}
    return DataProto.from_dict(tensors, {"uid": batch.groups.astype(object), **batch.parts})
