"""A case is a few of slime's flags. Each runs in every layout."""

from dataclasses import dataclass

import numpy as np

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
