"""slime's cases, and what it must compute for each, in float64 and for the whole batch.

A case is a few of slime's flags, and runs in every layout. `args` are those that slime's parser made.
"""

from argparse import Namespace
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np

from ascend_hil.algorithm import losses
from ascend_hil.algorithm.losses import Results, kl_estimate, row_means
from ascend_hil.algorithm.rollouts import Rollouts, rollouts
from ascend_hil.models.tiny import seeded

VOCABULARY = 256


@dataclass(frozen=True)
class SlimeLayout:
    dp: int = 1
    cp: int = 1
    tp: int = 1
    allgather_cp: bool = False  # each rank has one piece of the packed row, and not two of every sequence

    @property
    def ranks(self) -> int:
        return self.dp * self.cp * self.tp


LAYOUTS = {
    "dp2": SlimeLayout(dp=2),
    "cp2": SlimeLayout(cp=2),
    "tp2": SlimeLayout(tp=2),
    "allgather": SlimeLayout(cp=2, allgather_cp=True),
}
LARGE_LAYOUTS = {"cp4": SlimeLayout(cp=4), "dp2-cp2": SlimeLayout(dp=2, cp=2)}

_WHITENED, _DISCOUNTED = "--normalize-advantages", "--gamma=0.99 --lambd=0.95"
ADVANTAGES = {
    "grpo": "",
    "grpo-whitened": _WHITENED,
    "ppo": f"--advantage-estimator=ppo {_DISCOUNTED} --kl-coef=0.1 --kl-loss-type=k1",
    "ppo-whitened": f"--advantage-estimator=ppo {_DISCOUNTED} {_WHITENED}",
    "reinforce": f"--advantage-estimator=reinforce_plus_plus --gamma=0.99 --kl-coef=0.1 --kl-loss-type=k2 {_WHITENED}",
    "baseline": f"--advantage-estimator=reinforce_plus_plus_baseline --kl-coef=0.1 --kl-loss-type=k3 {_WHITENED}",
    "distilled": "--use-opd --opd-type=sglang --opd-kl-coef=0.3",
}
_PER_TOKEN = "--calculate-per-token-loss"
LOSSES = {
    "ppo": "--eps-clip=0.2 --eps-clip-high=0.28 --rollout-temperature=0.7",
    "dual-clip": f"--eps-clip-c=1.5 --entropy-coef=0.05 {_PER_TOKEN}",
    "gspo": "--advantage-estimator=gspo --eps-clip=0.15",
    "cispo": f"--advantage-estimator=cispo --eps-clip=1 --eps-clip-high=0.3 {_PER_TOKEN}",
    "kl": "--use-kl-loss --kl-loss-coef=0.2 --kl-loss-type=low_var_kl --log-probs-chunk-size=7",
    "tis": "--use-tis --tis-clip=1.2 --tis-clip-low=0.8 --recompute-loss-function",
    "rollout-log-probs": "--use-rollout-logprobs --use-opsm --opsm-delta=0.1",
    "top-p": "--rollout-top-p=0.9 --entropy-coef=0.05",
    "sft": f"--loss-type=sft_loss {_PER_TOKEN}",
    "value": "--advantage-estimator=ppo --value-clip=0.3 --rollout-temperature=0.7",
}


@dataclass(frozen=True)
class Responses:
    """For the advantages. Arrays have a row for each response, and are exact in fp32."""

    prompt_lengths: np.ndarray
    lengths: np.ndarray
    counted: np.ndarray
    rewards: np.ndarray
    old: np.ndarray
    reference: np.ndarray
    teacher: np.ndarray
    values: np.ndarray


def responses(short: bool = False) -> Responses:
    """slime discounts in chunks of 128 tokens. The last prompt leaves some ranks nothing of its response."""
    sizes = [(5, 4), (8, 5)] if short else [(5, 300), (3, 129), (33, 128), (90, 7)]
    prompt_lengths, lengths = map(np.array, zip(*sizes, strict=True))
    random, counted = seeded("responses"), np.arange(lengths.max()) < lengths[:, None]
    counted[:2, 20:25] = counted[1, 126:] = False  # tools' outputs, one of them at the end

    def around(centre: float, shape: tuple[int, ...] = counted.shape) -> np.ndarray:
        return random.normal(centre, 0.4, shape).astype(np.float32).astype(np.float64)

    return Responses(prompt_lengths, lengths, counted, around(0.5, lengths.shape), *map(around, (-2, -2, -2, 0.5)))


@dataclass(frozen=True)
class TablePolicy:
    """For the losses. No token occurs twice, so a table gives each one's logits wherever slime packs it."""

    batch: Rollouts
    tokens: list[np.ndarray]  # of each prompt and its response
    table: np.ndarray
    nucleus: np.ndarray  # the tokens that top-p kept after each token, beside the one that was drawn

    def places(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        """The tokens of a response, after those that predict them."""
        start = self.batch.prompt_lengths[row]
        return self.tokens[row][start - 1 : -1], self.tokens[row][start:]


def policy(temperature: float) -> TablePolicy:
    """Its log-probs are close to the batch's, so that some ratios are clipped and others are not."""
    batch, random = rollouts(), seeded("policy")
    ends = np.cumsum(batch.prompt_lengths + batch.lengths)
    tokens = np.split(1 + random.permutation(VOCABULARY - 1)[: ends[-1]], ends[:-1])  # slime pads with 0
    table = random.normal(0, 1, (VOCABULARY, VOCABULARY))
    found = TablePolicy(batch, tokens, table, random.random(table.shape) < 0.7)
    for row, length in enumerate(batch.lengths):
        before, drawn = found.places(row)
        chance = np.exp(batch.log_probs[row, :length])
        others = np.exp(table[before]).sum(1) - np.exp(table[before, drawn])
        table[before, drawn] = np.log(others * chance / (1 - chance))
    table[:] = (table * temperature).astype(np.float32)
    return found


def expected_advantages(batch: Responses, args: Namespace) -> Results:
    """slime has already compared each reward with its group's. Unlike verl's, its GAE steps over tools' outputs too."""
    present = np.arange(batch.counted.shape[1]) < batch.lengths[:, None]
    penalty = args.kl_coef * kl_estimate(args.kl_loss_type, batch.old - batch.reference)
    if args.advantage_estimator == "ppo":
        values = batch.values * present
        rewards = _on_the_last_token(present, batch.rewards) - penalty * present
        found = _returns_to_go(
            rewards + args.gamma * np.pad(values[:, 1:], ((0, 0), (0, 1))) - values, args.gamma * args.lambd
        )
        returns = found + values
    elif args.advantage_estimator == "reinforce_plus_plus":
        found = returns = _returns_to_go(
            _on_the_last_token(batch.counted, batch.rewards) - penalty * batch.counted, args.gamma
        )
    else:
        found = returns = batch.rewards[:, None] - penalty
    if args.use_opd:
        found = found - args.opd_kl_coef * (batch.old - batch.teacher)
    if args.normalize_advantages:
        found = (found - found[batch.counted].mean()) / found[batch.counted].std(ddof=1)
    return {"advantages": found * batch.counted, "returns": returns * batch.counted}


def _on_the_last_token(tokens: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    is_last = tokens & (tokens.cumsum(1) == tokens.sum(1, keepdims=True))
    return rewards[:, None] * is_last


def _returns_to_go(rewards: np.ndarray, discount: float) -> np.ndarray:
    steps = np.arange(rewards.shape[1])
    return rewards @ np.tril(discount ** np.abs(steps[:, None] - steps))


def expected_loss(policy: TablePolicy, args: Namespace) -> Results:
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


def _outputs(policy: TablePolicy, row: int, args: Namespace) -> Results:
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


def _policy_loss(batch: Rollouts, args: Namespace) -> Results:
    """By the same formulas as verl's losses. A response's tokens share one advantage, as in GRPO."""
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


def _value_loss(policy: TablePolicy, args: Namespace) -> Results:
    places = [policy.places(row)[0] for row in range(len(policy.tokens))]
    batch = replace(policy.batch, values=_padded([policy.table[each, 0] for each in places], policy.batch))
    options = SimpleNamespace(loss_agg_mode=_aggregation(args), cliprange_value=args.value_clip)
    halved = losses.value_loss(SimpleNamespace(batch=batch, values=options))  # type: ignore[arg-type]
    gradient = np.zeros_like(policy.table)
    gradient[np.concatenate(places), 0] = 2 * halved["gradient"][batch.present]
    return {"loss": 2 * halved["loss"], "gradient": gradient}


def _aggregation(args: Namespace) -> str:
    return "token-mean" if args.calculate_per_token_loss else "seq-mean-token-mean"


def _as_slime_divides(found: Results, batch: Rollouts, args: Namespace) -> Results:
    """In a mean over tokens, slime counts an empty response as one token."""
    tokens = batch.counted.sum(1)
    share = tokens.sum() / np.maximum(tokens, 1).sum() if args.calculate_per_token_loss else 1
    return {name: values * share for name, values in found.items()}
