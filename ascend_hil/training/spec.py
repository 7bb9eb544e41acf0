"""What to train: everything that decides the right answer, and nothing about how an engine gets there."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from ascend_hil.models.checkpoint import Checkpoint
from ascend_hil.models.tiny import DENSE
from ascend_hil.models.toy import Model

Precision = Literal["fp32", "bf16"]

VALUE_CLIP = 0.3  # how far the critic's loss lets a value move from the old one


@dataclass(frozen=True)
class AdamW:
    """No value is a default of torch or verl, so an option that gets dropped shows."""

    betas: tuple[float, float] = (0.85, 0.95)
    # Near the size of a gradient's elements. With 1e-8 a first step is only the gradient's sign: it hides a wrong
    # scale, and turns rounding noise into whole steps.
    epsilon: float = 1e-3
    weight_decay: float = 0.1
    decays_vectors: bool = True  # Megatron does not decay biases or other tensors of one dimension
    clip: float = 0.5  # below the gradient norm of every tiny model
    schedule: Literal["constant", "cosine"] = "constant"
    warm_up_steps: int = 0
    total_steps: int = 4
    floor: float = 0.1  # where the cosine ends, as a share of the peak

    def share_of_peak(self, step: int) -> float:
        """The learning rate of a step, counted from 0."""
        if step < self.warm_up_steps:
            return step / self.warm_up_steps
        if self.schedule == "constant":
            return 1.0
        progress = (step - self.warm_up_steps) / (self.total_steps - self.warm_up_steps)
        return self.floor + (1 - self.floor) * (1 + math.cos(math.pi * progress)) / 2


@dataclass(frozen=True)
class Ppo:
    """The dual-clip policy loss (arXiv:1912.09729), an entropy bonus, and the k3 estimate of the KL penalty."""

    clip_low: float = 0.25
    clip_high: float = 0.35
    clip_dual: float = 2.5
    entropy_bonus: float = 0.05
    kl_penalty: float = 0.1
    mean: Literal["token-mean", "seq-mean-token-mean", "seq-mean-token-sum"] = "token-mean"
    weighted: bool = False  # by each token's importance weight, which corrects for the rollout engine
    # Of the policy to the old one. One in each part of the loss, clear of its corners, so that rounding cannot move a
    # token to another part.
    ratios: tuple[float, ...] = (0.5, 0.85, 1.0, 1.22, 1.7, 3.5)


@dataclass(frozen=True)
class Lora:
    """Adapters on every linear layer of the language model."""

    rank: int = 8
    alpha: int = 12


@dataclass(frozen=True)
class Router:
    """For a MoE model. Both losses are means over the batch's tokens, summed over the layers."""

    balance: float = 0.0  # the weight of the loss for an uneven load within a sequence
    z: float = 0.0  # the weight of the loss for large logits
    replayed: bool = False  # each token goes to the experts that the batch names, as it did in the rollout


@dataclass(frozen=True)
class Mtp:
    """The model's head for multi-token prediction is loaded."""

    trained: bool = False
    detached: bool = False  # its loss moves the head alone
    weight: float = 0.3


@dataclass(frozen=True)
class TrainingSpec:
    model: Model = DENSE
    precision: Precision = "fp32"
    steps: int = 2
    trains: bool = True  # False for forward passes only
    # Of the sequences in a batch. Ranks get unequal token counts, and some cross the delta rule's chunk of 64.
    lengths: tuple[int, ...] = (81, 22, 37, 13, 9, 67, 29, 44)
    pictures: bool = False  # images in the first step, videos in the second, and so on in turn
    temperatures: tuple[float, ...] = (1.0,)  # one for the batch, or several that the sequences take in turn
    ppo: Ppo | None = None  # None for the SFT loss
    lora: Lora | None = None
    optimizer: AdamW = AdamW()
    seed: int = 0  # of the batches
    empty_responses: tuple[int, ...] = ()  # the sequences that are all prompt, as an aborted request is
    router: Router | None = None
    mtp: Mtp | None = None

    @property
    def learning_rate(self) -> float:
        """The peak rate. At the rate of the tiny models, a trained model would diverge and magnify rounding."""
        return 1e-5 if isinstance(self.model, Checkpoint) else 3e-3

    @property
    def seconds(self) -> float:
        """A deadline for training it, on devices or on the CPU."""
        return 180 + 1200 * self.steps * self.model.parameters / 1e9


def merged(weights: dict[str, Any], scale: float) -> dict[str, Any]:
    """Adds each LoRA adapter into its layer's weight."""
    whole = {name: each for name, each in weights.items() if ".lora_" not in name}
    for name in (name for name in weights if ".lora_A." in name):
        layer, up = name.replace(".lora_A.", "."), weights[name.replace(".lora_A.", ".lora_B.")]
        whole[layer] = whole[layer] + scale * up @ weights[name]
    return whole
