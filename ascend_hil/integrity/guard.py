"""Stops a live job that would go on without learning. It reads only samples, so its cost does not grow with the job."""

import math
import os
from collections import Counter
from collections.abc import Callable
from typing import Any

from ascend_hil.errors import HilError
from ascend_hil.integrity.observer import Batch, Listener

GAP_VARIABLE = "ASCEND_HIL_LOG_PROB_GAP"
_GAP = 0.5  # the mean for a token. An engine with wrong weights is off by several
_ROWS = 64
_TENSORS, _ELEMENTS = 64, 1024
_PATIENCE = 3  # updates in a row
_MIN_RATE = 1e-7  # early in a warm-up, a step is lost even in fp32
_MIN_MOVED_SHARE = 0.1  # of the sampled weights. Those of unused towers and experts stand still in any job


class JobStopped(AssertionError):
    pass


class Guard(Listener):
    def __init__(self) -> None:
        self._stalled_updates: Counter[int] = Counter()  # for each engine, updates in a row that moved too little
        _gap_limit()  # raises now if the variable is not a number

    def stepped(self, trainer: Any, batch: Batch) -> None:
        _require_synced(trainer.config, trainer.global_steps, [each for each in batch.versions if each is not None])
        _require_one_policy(trainer.config, trainer.global_steps, batch)

    def update(self, engine: Any, optimizer_step: Callable[[], Any]) -> Any:
        import torch

        rate, before = max(group["lr"] for group in engine.optimizer.param_groups), _sample(engine.optimizer)
        norm = optimizer_step()
        scales_its_loss = getattr(engine, "scaler", None) or engine.engine_config.dtype == "float16"
        if norm == 0 or rate < _MIN_RATE or not len(before) or scales_its_loss:
            return norm
        share = float(((_sample(engine.optimizer) - before).abs() > 0).float().mean())  # NaN does not move
        # Megatron's optimizer may show bf16 copies of its fp32 weights, of which a step changes few.
        moved = share >= _MIN_MOVED_SHARE if isinstance(engine.optimizer, torch.optim.Optimizer) else share > 0
        self._stalled_updates[id(engine)] = 0 if moved else self._stalled_updates[id(engine)] + 1
        if self._stalled_updates[id(engine)] >= _PATIENCE:
            raise JobStopped(
                f"{_PATIENCE} updates in a row have hardly moved the weights. The last changed {share:.1%} of a "
                f"sample, at the learning rate {rate:.3g} and the gradient norm {norm}. verl skips an update whose "
                "norm is not finite, and weights in bf16 round small steps away: model_dtype=fp32 keeps them."
            )
        return norm


def _sample(optimizer: Any) -> Any:
    """Some elements of this rank's shards of the weights."""
    import torch

    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    weights = [weight for weight in weights if weight.requires_grad] or weights
    chosen = (weight.detach() for weight in weights[:: _stride(len(weights), _TENSORS)])
    shards = ((each.to_local() if hasattr(each, "to_local") else each).flatten() for each in chosen)
    return torch.cat([torch.empty(0), *(each[:: _stride(len(each), _ELEMENTS)].float().cpu() for each in shards)])


def _stride(count: int, wanted: int) -> int:
    """Odd, so that it does not stay in one column of a matrix."""
    return count // wanted | 1


def _require_synced(config: Any, step: int, versions: list[int]) -> None:
    lag = _allowed_lag(config)
    if lag is None or not versions:
        return
    # Without a lag, one engine that missed the sync is enough. With one, a single response may be older still.
    version = max(versions) if lag else min(versions)
    if version < step - 1 - lag:
        raise JobStopped(
            f"step {step}: the rollout answered with the weights of step {version}, so a sync never came. "
            f"This trainer needs those of step {step - 1 - lag}{' or later' if lag else ''}."
        )


def _allowed_lag(config: Any) -> int | None:
    """By how many steps the rollout may be behind. None where the config sets no bound."""
    skips = (config.get("skip", {}).get(name, {}) for name in ("rollout", "rollout_tq"))
    if any(each.get("enable") for each in skips):  # it trains on stored responses
        return None
    if config.trainer.get("use_v1") and config.trainer.v1.trainer_mode != "sync":
        threshold: int | None = config.trainer.v1.sampler.max_off_policy_threshold
        return threshold
    return 0 if config.actor_rollout_ref.hybrid_engine else None  # the experimental trainers count otherwise


def _require_one_policy(config: Any, step: int, batch: Batch) -> None:
    rollout, correction = config.actor_rollout_ref.rollout, config.get("algorithm", {}).get("rollout_correction") or {}
    rows = batch.rows(("response_mask", "rollout_log_probs", "old_log_probs"), _stride(len(batch.versions), _ROWS))
    # Rejection has taken the worst tokens out of the mask. What the engine did not generate has a log-prob of 0.
    generated = "rollout_log_probs" if correction.get("rollout_rs") else "response_mask"
    gaps = [
        abs(row["rollout_log_probs"] - row["old_log_probs"])[row[generated] != 0]
        for row in rows
        if "rollout_log_probs" in row
    ]
    if not (tokens := sum(map(len, gaps))):
        return
    gap = sum(each.sum() for each in gaps) / tokens
    # Engines differ in whether a log-prob is from before top-p and the temperature, or from after.
    limit = _gap_limit() - math.log(rollout.top_p) + abs(math.log(rollout.temperature or 1))
    if not gap <= limit:
        raise JobStopped(
            f"step {step}: the rollout's log-probs are {gap:.3g} from the trainer's on average, and the limit is "
            f"{limit:.3g}. The two do not compute the same model. If your job is meant so, raise {GAP_VARIABLE}."
        )


def _gap_limit() -> float:
    try:
        return float(os.environ.get(GAP_VARIABLE, _GAP))
    except ValueError:
        raise HilError(f"{GAP_VARIABLE} is not a number", f"Give one such as {_GAP}, or inf for no limit.") from None
