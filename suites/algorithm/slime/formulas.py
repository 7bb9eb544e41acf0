"""What slime must compute, in float64 and for the whole batch. `args` are those that slime's parser made."""

from argparse import Namespace
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from ascend_hil.algorithm import losses
from ascend_hil.algorithm.corrections import kl_estimate, row_means
from ascend_hil.algorithm.rollouts import Rollouts
from suites.algorithm.slime.cases import Responses, TablePolicy

Found = dict[str, np.ndarray]


def advantages(batch: Responses, args: Namespace) -> Found:
    """slime has already compared each reward with its group's. Unlike verl's, its GAE steps over tools' outputs too."""
    present = np.arange(batch.counted.shape[1]) < batch.lengths[:, None]
    penalty = args.kl_coef * kl_estimate(args.kl_loss_type, batch.old - batch.reference)
    if args.advantage_estimator == "ppo":
        values = batch.values * present
        rewards = _on_the_last(present, batch.rewards) - penalty * present
        found = _to_go(rewards + args.gamma * np.pad(values[:, 1:], ((0, 0), (0, 1))) - values, args.gamma * args.lambd)
        returns = found + values
    elif args.advantage_estimator == "reinforce_plus_plus":
        found = returns = _to_go(_on_the_last(batch.counted, batch.rewards) - penalty * batch.counted, args.gamma)
    else:
        found = returns = batch.rewards[:, None] - penalty
    if args.use_opd:
        found = found - args.opd_kl_coef * (batch.old - batch.teacher)
    if args.normalize_advantages:
        found = (found - found[batch.counted].mean()) / found[batch.counted].std(ddof=1)
    return {"advantages": found * batch.counted, "returns": returns * batch.counted}


def _on_the_last(tokens: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    is_last = tokens & (tokens.cumsum(1) == tokens.sum(1, keepdims=True))
    return rewards[:, None] * is_last


def _to_go(rewards: np.ndarray, discount: float) -> np.ndarray:
    steps = np.arange(rewards.shape[1])
    return rewards @ np.tril(discount ** np.abs(steps[:, None] - steps))


def loss(policy: TablePolicy, args: Namespace) -> Found:
    """With its gradient by the table of logits. A critic's value is the table's first column."""
    if args.loss_type == "value_loss":
        return _as_slime_divides(_value_loss(policy, args), policy.batch, args)
    outputs = [_outputs(policy, row, args) for row in range(len(policy.tokens))]
    log_probs, entropy = (_padded([each[name] for each in outputs], policy.batch) for name in ("log-probs", "entropy"))
    batch = replace(policy.batch, log_probs=log_probs, entropy=entropy)
    found, gradient = _policy_loss(batch, args), np.zeros_like(policy.table)
    for row, (length, each) in enumerate(zip(batch.lengths, outputs, strict=True)):
        by_log_probs, by_entropy = (found[name][row, :length, None] for name in ("gradient", "gradient of the entropy"))
        slopes = by_log_probs * each["slopes of the log-probs"] + by_entropy * each["slopes of the entropy"]
        gradient[policy.places(row)[0]] = slopes / args.rollout_temperature
    return _as_slime_divides({"loss": found["loss"], "gradient": gradient}, batch, args)


def _outputs(policy: TablePolicy, row: int, args: Namespace) -> Found:
    """Under top-p, a log-prob is among the tokens that were kept. The entropy is always of all."""
    before, drawn = policy.places(row)
    weights = np.exp(policy.table[before] / args.rollout_temperature)
    is_drawn = np.arange(weights.shape[1]) == drawn[:, None]
    kept = weights * (policy.nucleus[before] | is_drawn) if args.rollout_top_p < 1 else weights
    every, chances = (each / each.sum(1, keepdims=True) for each in (weights, kept))
    entropy = -(every * np.log(every)).sum(1)
    return {
        "log-probs": np.log(chances[is_drawn]),
        "entropy": entropy,
        "slopes of the log-probs": is_drawn - chances,
        "slopes of the entropy": -every * (np.log(every) + entropy[:, None]),
    }


def _padded(rows: list[np.ndarray], batch: Rollouts) -> np.ndarray:
    padded = np.zeros(batch.counted.shape)
    padded[batch.present] = np.concatenate(rows)
    return padded


def _policy_loss(batch: Rollouts, args: Namespace) -> Found:
    """By the formulas that verl's losses are held to. A response's tokens share one advantage, as in GRPO."""
    old = batch.rollout if args.use_rollout_logprobs else batch.old
    gains, weights = np.broadcast_to(batch.advantages[:, :1], old.shape), np.ones_like(old)
    if args.use_tis:
        weights = np.clip(np.exp(batch.old - batch.rollout), args.tis_clip_low, args.tis_clip)
    if args.use_opsm:  # arXiv:2512.02556: a bad response is dropped once the policy has moved away from it
        weights = weights * ~((gains < 0) & (row_means(old - batch.log_probs, batch.counted) > args.opsm_delta))
    mode = {"grpo": "vanilla"}.get(args.advantage_estimator, args.advantage_estimator)
    if args.loss_type == "sft_loss":
        mode, gains = "gpg", np.ones_like(old)
    options = SimpleNamespace(
        loss_mode=mode,
        loss_agg_mode=_aggregation(args),
        clip_ratio_low=args.eps_clip,
        clip_ratio_high=args.eps_clip_high,
        clip_ratio_c=args.eps_clip_c or np.inf,
        entropy_coeff=args.entropy_coef,
        use_kl_loss=args.use_kl_loss,
        kl_loss_coef=args.kl_loss_coef,
        kl_loss_type=args.kl_loss_type,
    )
    batch = replace(batch, old=old, advantages=gains, importance=weights)
    return losses.policy_loss(SimpleNamespace(batch=batch, values=options, weighted=True))  # type: ignore[arg-type]


def _value_loss(policy: TablePolicy, args: Namespace) -> Found:
    places = [policy.places(row)[0] for row in range(len(policy.tokens))]
    batch = replace(policy.batch, values=_padded([policy.table[each, 0] for each in places], policy.batch))
    options = SimpleNamespace(loss_agg_mode=_aggregation(args), cliprange_value=args.value_clip)
    halved = losses.value_loss(SimpleNamespace(batch=batch, values=options))  # type: ignore[arg-type]
    gradient = np.zeros_like(policy.table)
    gradient[np.concatenate(places), 0] = 2 * halved["gradient"][batch.present]
    return {"loss": 2 * halved["loss"], "gradient": gradient}


def _aggregation(args: Namespace) -> str:
    return "token-mean" if args.calculate_per_token_loss else "seq-mean-token-mean"


def _as_slime_divides(found: Found, batch: Rollouts, args: Namespace) -> Found:
    """In a mean over tokens, slime counts an empty response as one token."""
    tokens = batch.counted.sum(1)
    share = tokens.sum() / np.maximum(tokens, 1).sum() if args.calculate_per_token_loss else 1
    return {name: values * share for name, values in found.items()}
