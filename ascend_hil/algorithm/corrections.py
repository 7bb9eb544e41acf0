"""The estimates of the KL divergence, and rollout correction, from their definitions."""

from types import SimpleNamespace

import numpy as np

_ALSO_CALLED = {"kl": "k1", "mse": "k2", "low_var_kl": "k3"}
_MOST_K3 = 10


def kl_estimate(name: str, log_ratio: np.ndarray) -> np.ndarray:
    """Of KL(p, q), for tokens drawn from p. `log_ratio` is log p - log q."""
    return {
        "k1": log_ratio,
        "abs": np.abs(log_ratio),
        "k2": log_ratio**2 / 2,
        "k3": np.exp(-log_ratio) + log_ratio - 1,
    }[_ALSO_CALLED.get(name, name)]


def kl_as_a_penalty(name: str, log_ratio: np.ndarray) -> np.ndarray:
    """verl caps k3 there, by design: it grows exponentially for a token that the policy has given up."""
    each = kl_estimate(name, log_ratio)
    return np.minimum(each, _MOST_K3) if _ALSO_CALLED.get(name, name) == "k3" else each


def row_means(values: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """As a column. An empty response has 0."""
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
