"""The losses of a whole batch, KL estimates and rollout correction, from their definitions, in float64.

Gradients are central differences. A formula takes the policy's log-probs as `new`. Where it reads them from the batch
instead, no gradient flows.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Protocol

import numpy as np

from ascend_hil.algorithm.rollouts import Rollouts

Options = SimpleNamespace
Results = dict[str, np.ndarray]
_DELTA = 1e-6
_KL_ALIASES = {"kl": "k1", "mse": "k2", "low_var_kl": "k3"}
_MAX_K3 = 10


class LossInputs(Protocol):
    @property
    def batch(self) -> Rollouts: ...
    @property
    def values(self) -> Options: ...
    @property
    def weighted(self) -> bool: ...


def policy_loss(case: LossInputs) -> Results:
    batch, options = case.batch, case.values

    def loss(new: np.ndarray, entropy: np.ndarray) -> float:
        weights = batch.importance if case.weighted else np.ones_like(new)
        if options.loss_mode == "geo_mean":  # it has one ratio for each sequence, and so one weight
            weights = np.exp(row_means(np.log(weights), batch.counted))
        terms = weights * _POLICY_LOSSES[options.loss_mode](new, batch, options) - options.entropy_coeff * entropy
        if options.use_kl_loss:
            terms = terms + options.kl_loss_coef * _kl_penalty(new, batch, options.kl_loss_type)
        return _aggregate(terms, batch, options)

    return {
        **_with_gradient(lambda new: loss(new, batch.entropy), batch.log_probs),
        "gradient of the entropy": _with_gradient(lambda each: loss(batch.log_probs, each), batch.entropy)["gradient"],
    }


def value_loss(case: LossInputs) -> Results:
    batch, options = case.batch, case.values
    return _with_gradient(
        lambda new: _aggregate(np.maximum(*value_errors(new, batch, options)) / 2, batch, options), batch.values
    )


def value_errors(new: np.ndarray, batch: Rollouts, options: Options) -> tuple[np.ndarray, np.ndarray]:
    """The squared errors of the values, and of the values clipped to a range around the old ones."""
    near = batch.old_values + np.clip(new - batch.old_values, -options.cliprange_value, options.cliprange_value)
    return (new - batch.returns) ** 2, (near - batch.returns) ** 2


def distillation_loss(case: LossInputs) -> Results:
    batch, options = case.batch, case.values

    def loss(new: np.ndarray) -> float:
        terms = np.minimum(kl_estimate(options.loss_mode, new - batch.teacher), options.loss_max_clamp)
        if options.use_task_rewards:
            terms = options.distillation_loss_coef * terms + _dual_clip(new, batch, options)
        return _aggregate(terms, batch, options)

    return _with_gradient(loss, batch.log_probs)


def _dual_clip(new: np.ndarray, batch: Rollouts, options: Options) -> np.ndarray:
    return -batch.advantages * np.minimum(_clipped_ratio(np.exp(new - batch.old), batch, options), options.clip_ratio_c)


def _gspo(new: np.ndarray, batch: Rollouts, options: Options) -> np.ndarray:
    """GSPO-token, arXiv:2507.18071: the sequence's ratio, with each token's own gradient."""
    ratio = np.exp(row_means(batch.log_probs - batch.old, batch.counted) + new - batch.log_probs)
    return -batch.advantages * _clipped_ratio(ratio, batch, options)


def _geometric_mean(new: np.ndarray, batch: Rollouts, options: Options) -> np.ndarray:
    """GMPO, arXiv:2507.20673, which clips the logarithms."""
    clipped = _clipped_ratio(1 + new - batch.old, batch, options) - 1
    return -row_means(batch.advantages, batch.counted) * np.exp(row_means(clipped, batch.counted))


def _sapo(new: np.ndarray, batch: Rollouts, options: Options) -> np.ndarray:
    tau = np.where(batch.advantages > 0, options.tau_pos, options.tau_neg)
    return -batch.advantages * 4 / tau / (1 + np.exp(-tau * (np.exp(new - batch.old) - 1)))


def _cispo(new: np.ndarray, batch: Rollouts, options: Options) -> np.ndarray:
    low, high = _bounds(options)
    return -batch.advantages * np.clip(np.exp(batch.log_probs - batch.old), 1 - low, 1 + high) * new


def _dppo(new: np.ndarray, batch: Rollouts, options: Options) -> np.ndarray:
    """A token is dropped once its probability has diverged too far in the advantage's direction."""
    (low, high), now, before = _bounds(options), np.exp(batch.log_probs), np.exp(batch.old)
    binary_kl = before * np.log(before / now) + (1 - before) * np.log((1 - before) / (1 - now))
    divergence = binary_kl if options.loss_mode == "dppo_kl" else np.abs(now - before)
    dropped = ((now - before) * batch.advantages > 0) & (divergence > np.where(batch.advantages > 0, high, low))
    return -batch.advantages * np.minimum(now / before, options.clip_ratio_c) * new * ~dropped


def _clip_cov(new: np.ndarray, batch: Rollouts, options: Options) -> np.ndarray:
    """Clip-Cov, arXiv:2505.22617. KL-Cov is from the same paper."""
    ratio, covariance = np.exp(batch.log_probs - batch.old), _covariance(batch)
    unclipped = batch.advantages * (ratio - _clipped_ratio(ratio, batch, options)) == 0
    dropped = unclipped & (options.clip_cov_lb < covariance) & (covariance < options.clip_cov_ub)
    return -batch.advantages * _clipped_ratio(np.exp(new - batch.old), batch, options) * ~dropped


def _kl_cov(new: np.ndarray, batch: Rollouts, options: Options) -> np.ndarray:
    covariance = _covariance(batch)
    least = np.sort(covariance[batch.counted])[-int(options.kl_cov_ratio * batch.counted.sum())]
    penalty = options.ppo_kl_coef * np.abs(new - batch.old) * (covariance >= least)
    return -batch.advantages * np.exp(new - batch.old) + penalty


def _bypass(new: np.ndarray, batch: Rollouts, options: Options) -> np.ndarray:
    """The old log-probs are the rollout's. PPO's ratio is already an importance weight, so only REINFORCE gets one."""
    log_ratio = batch.log_probs - batch.old
    reinforce = -batch.advantages * new * importance_weights(log_ratio, batch.counted, options)
    terms = reinforce if options.loss_type == "reinforce" else _dual_clip(new, batch, options)
    return terms * accepted(log_ratio, batch.counted, options)


_POLICY_LOSSES: dict[str, Callable[[np.ndarray, Rollouts, Options], np.ndarray]] = {
    "vanilla": _dual_clip,
    "gspo": _gspo,
    "geo_mean": _geometric_mean,
    "sapo": _sapo,
    "cispo": _cispo,
    "dppo_tv": _dppo,
    "dppo_kl": _dppo,
    "clip_cov": _clip_cov,
    "kl_cov": _kl_cov,
    "bypass_mode": _bypass,
    "gpg": lambda new, batch, _: -batch.advantages * new,
    "dro": lambda new, batch, options: -batch.advantages * new + options.dro_beta * (new - batch.old) ** 2 / 2,
}


def kl_estimate(name: str, log_ratio: np.ndarray) -> np.ndarray:
    """Of KL(p, q), for tokens drawn from p. `log_ratio` is log p - log q."""
    return {
        "k1": log_ratio,
        "abs": np.abs(log_ratio),
        "k2": log_ratio**2 / 2,
        "k3": np.exp(-log_ratio) + log_ratio - 1,
    }[_KL_ALIASES.get(name, name)]


def kl_as_a_penalty(name: str, log_ratio: np.ndarray) -> np.ndarray:
    """verl caps k3 there, by design: it grows exponentially for a token that the policy has given up."""
    each = kl_estimate(name, log_ratio)
    return np.minimum(each, _MAX_K3) if _KL_ALIASES.get(name, name) == "k3" else each


def row_means(values: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """The mean of each response, as a column. An empty response has 0."""
    return (values * counted).sum(1, keepdims=True) / np.maximum(counted.sum(1, keepdims=True), 1)


def importance_weights(log_ratio: np.ndarray, counted: np.ndarray, options: SimpleNamespace) -> np.ndarray:
    """`log_ratio` is the trainer's over the rollout's. One limit truncates a weight; outside a band it is 0."""
    by_token = options.rollout_is == "token"
    weights = np.exp(log_ratio if by_token else (log_ratio * counted).sum(1, keepdims=True)) * counted
    *low, high = map(float, str(options.rollout_is_threshold).split("_"))
    weights = weights * ((low[0] <= weights) & (weights <= high)) if low else np.minimum(weights, high)
    if not options.rollout_is_batch_normalize:
        return weights
    return weights / (weights[counted] if by_token else row_means(weights, counted)[counted.any(1)]).mean()


def accepted(log_ratio: np.ndarray, counted: np.ndarray, options: SimpleNamespace) -> np.ndarray:
    """The tokens that pass every rule, such as `seq_mean_k3`."""
    kept = counted.copy()
    rules = options.rollout_rs.split(",") if options.rollout_rs else []
    for rule, limit in zip(rules, str(options.rollout_rs_threshold).split(","), strict=bool(rules)):
        scope, _, estimate = rule.rpartition("_")
        each = kl_estimate(estimate, -log_ratio) * counted
        found = {
            "token": each,
            "seq_sum": each.sum(1, keepdims=True),
            "seq_mean": row_means(each, counted),
            "seq_max": each.max(1, keepdims=True),
        }[scope]
        *low, high = map(float, limit.split("_"))
        if estimate == "k1":  # its limits are ratios
            kept &= (np.log(low[0] if low else 1 / high) <= found) & (found <= np.log(high))
        else:
            kept &= found <= high
    return kept


def _aggregate(terms: np.ndarray, batch: Rollouts, options: Options) -> float:
    """An empty response adds nothing, and counts as a sequence."""
    total, sequences = (terms * batch.counted).sum(), len(batch.counted)
    if options.loss_agg_mode == "seq-mean-token-mean":
        return row_means(terms, batch.counted).sum() / sequences
    if options.loss_agg_mode == "seq-mean-token-sum-norm":
        return total / sequences / options.loss_scale_factor
    divisors = {"token-mean": batch.counted.sum(), "token-sum": 1, "seq-mean-token-sum": sequences}
    return total / divisors[options.loss_agg_mode]


def _with_gradient(loss: Callable[[np.ndarray], float], at: np.ndarray) -> Results:
    deltas = _DELTA * np.eye(at.size).reshape(-1, *at.shape)
    gradient = [(loss(at + delta) - loss(at - delta)) / (2 * _DELTA) for delta in deltas]
    return {"loss": np.array(loss(at)), "gradient": np.reshape(gradient, at.shape)}


def _kl_penalty(new: np.ndarray, batch: Rollouts, name: str) -> np.ndarray:
    """With a plus, an estimate keeps its value and takes the gradient of k2."""
    moving, fixed = new - batch.reference, batch.log_probs - batch.reference
    if name.endswith("+"):
        return kl_as_a_penalty(name[:-1], fixed) + kl_estimate("k2", moving) - kl_estimate("k2", fixed)
    return kl_as_a_penalty(name, moving)


def _bounds(options: Options) -> tuple[float, float]:
    if hasattr(options, "clip_ratio"):
        return options.clip_ratio, options.clip_ratio
    return options.clip_ratio_low, options.clip_ratio_high


def _clipped_ratio(ratio: np.ndarray, batch: Rollouts, options: Options) -> np.ndarray:
    """PPO, arXiv:1707.06347: the ratio stops moving once it has gone far enough in the advantage's direction."""
    low, high = _bounds(options)
    return np.where(batch.advantages >= 0, np.minimum(ratio, 1 + high), np.maximum(ratio, 1 - low))


def _covariance(batch: Rollouts) -> np.ndarray:
    advantages, log_probs = (each - each[batch.counted].mean() for each in (batch.advantages, batch.log_probs))
    return advantages * log_probs
