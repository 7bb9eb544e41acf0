"""The advantage estimators, from their definitions, in float64. Each gives a value for every counted token."""

from collections.abc import Callable
from types import SimpleNamespace

import numpy as np

from ascend_hil.algorithm.rollouts import Rollouts

_EPSILON = 1e-6  # added to a group's standard deviation


def advantages_of(batch: Rollouts, options: SimpleNamespace) -> np.ndarray:
    name = options.adv_estimator.removesuffix("_vectorized").removeprefix("tir_")
    return _ESTIMATORS[name](batch, options) * batch.counted


def critic_targets(batch: Rollouts, options: SimpleNamespace) -> np.ndarray:
    return (_unwhitened_gae(batch, options) + batch.values) * batch.counted


def _unwhitened_gae(batch: Rollouts, options: SimpleNamespace) -> np.ndarray:
    """arXiv:1506.02438. The tokens of a tool's output are not steps of the policy."""
    td_errors = np.zeros_like(batch.values)
    for row, counted in enumerate(batch.counted):
        values = np.append(batch.values[row, counted], 0)
        td_errors[row, counted] = batch.scores[row, counted] + options.gamma * values[1:] - values[:-1]
    return _returns_to_go(batch, td_errors, options.gamma * options.lam)


def _returns_to_go(batch: Rollouts, rewards: np.ndarray, discount: float = 1.0) -> np.ndarray:
    sums = np.zeros_like(rewards)
    for row, counted in enumerate(batch.counted):
        own = rewards[row, counted]
        sums[row, counted] = [own[start:] @ discount ** np.arange(len(own) - start) for start in range(len(own))]
    return sums


def _whitened(batch: Rollouts, values: np.ndarray) -> np.ndarray:
    every = np.broadcast_to(values, batch.counted.shape)[batch.counted]
    return (values - every.mean()) / every.std(ddof=1)


def _for_each_response(batch: Rollouts, formula: Callable[[int, np.ndarray], float]) -> np.ndarray:
    return np.array([[formula(row, batch.group_of(row))] for row in range(len(batch.groups))])


def _centred(batch: Rollouts, scores: np.ndarray, scaled: bool) -> np.ndarray:
    """GRPO, arXiv:2402.03300; unscaled, Dr. GRPO. A group of one has mean 0 and deviation 1."""

    def formula(row: int, group: np.ndarray) -> float:
        mean, deviation = (scores[group].mean(), scores[group].std(ddof=1)) if len(group) > 1 else (0, 1)
        return (scores[row] - mean) / (deviation + _EPSILON if scaled else 1)

    return _for_each_response(batch, formula)


def _pass_at_k(batch: Rollouts, options: SimpleNamespace) -> np.ndarray:
    """arXiv:2503.19595: by how much the group's best score would fall without this response."""
    scores = batch.scores.sum(1)

    def formula(row: int, group: np.ndarray) -> float:
        gain = scores[group].max() - scores[group[group != row]].max()
        return gain / (scores[group].std(ddof=1) + _EPSILON if options.norm_adv_by_std_in_grpo else 1)

    return _for_each_response(batch, formula)


def _leave_one_out(batch: Rollouts, _: SimpleNamespace) -> np.ndarray:
    scores = batch.scores.sum(1)
    return _for_each_response(batch, lambda row, group: scores[row] - scores[group[group != row]].mean())


def _opo(batch: Rollouts, _: SimpleNamespace) -> np.ndarray:
    """OPO, arXiv:2505.23585."""
    scores, lengths = batch.scores.sum(1), batch.counted.sum(1)
    return _for_each_response(batch, lambda row, group: scores[row] - np.average(scores[group], weights=lengths[group]))


def _gpg(batch: Rollouts, _: SimpleNamespace) -> np.ndarray:
    """With verl's own factor: all responses, over those whose score is not zero."""
    scores = batch.scores.sum(1)
    return _centred(batch, scores, scaled=False) * len(scores) / np.count_nonzero(scores)


def _gdpo(batch: Rollouts, options: SimpleNamespace) -> np.ndarray:
    """GRPO for each kind of score, before they are added."""
    weights = zip(options.gdpo_reward_keys, options.gdpo_reward_weights, strict=True)
    parts = [weight * _centred(batch, batch.parts[name], options.norm_adv_by_std_in_grpo) for name, weight in weights]
    return _whitened(batch, np.sum(parts, axis=0))


def _token_baseline(batch: Rollouts, _: SimpleNamespace) -> np.ndarray:
    """The k-th token's baseline is the mean return of the responses that have one, weighted by gradients so far."""
    energy = 1 - 2 * np.exp(batch.old) + batch.squared_probs
    returns, places = _returns_to_go(batch, batch.scores), [np.flatnonzero(row) for row in batch.counted]
    advantages = returns.copy()
    for row, own in enumerate(places):
        for step, place in enumerate(own):
            peers = [peer for peer in batch.group_of(row) if len(places[peer]) > step]
            if len(peers) > 1:
                weights = [energy[peer, places[peer][: step + 1]].sum() for peer in peers]
                baseline = np.average([returns[peer, places[peer][step]] for peer in peers], weights=weights)
                advantages[row, place] -= baseline
    return advantages


_ESTIMATORS: dict[str, Callable[[Rollouts, SimpleNamespace], np.ndarray]] = {
    "gae": lambda batch, options: _whitened(batch, _unwhitened_gae(batch, options)),
    "grpo": lambda batch, options: _centred(batch, batch.scores.sum(1), options.norm_adv_by_std_in_grpo),
    "grpo_passk": _pass_at_k,
    "rloo": _leave_one_out,
    "opo": _opo,
    "gpg": _gpg,
    "gdpo": _gdpo,
    "remax": lambda batch, _: _returns_to_go(batch, batch.scores) - batch.greedy_scores[:, None],
    "reinforce_plus_plus": lambda batch, options: _whitened(batch, _returns_to_go(batch, batch.scores, options.gamma)),
    "reinforce_plus_plus_baseline": lambda batch, _: _whitened(batch, _centred(batch, batch.scores.sum(1), False)),
    "optimal_token_baseline": _token_baseline,
}
