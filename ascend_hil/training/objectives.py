"""The reference's losses, written from their definitions for one sequence at a time."""

from collections.abc import Sequence

import torch

from ascend_hil.training.batches import Sample
from ascend_hil.training.spec import Ppo
from ascend_hil.training.trace import ENTROPY, ENTROPY_TERM, KL_TERM, LOG_PROBS, LOSS, POLICY_LOSS


def loss_shares(
    ppo: Ppo | None, sample: Sample, batch: Sequence[Sample], outputs: dict[str, torch.Tensor]
) -> dict[str, torch.Tensor]:
    """What one sequence adds to the batch's loss, and to each of its terms."""
    response = slice(sample.prompt_length - 1, None)
    log_probs, entropy = outputs[LOG_PROBS][response], outputs[ENTROPY][response]
    weights = torch.from_numpy(sample.counted) / _divisor(ppo.mean if ppo else "token-mean", sample, batch)
    if ppo is None:
        return {LOSS: -(weights * log_probs).sum()}
    moved = log_probs - log_probs.detach()  # zero, with the gradient of the log-probs
    to_reference = moved + torch.from_numpy(sample.log_ratio_to_reference)
    policy = (weights * _policy_loss(ppo, sample, moved)).sum()
    bonus = (weights * entropy).sum()
    penalty = (weights * ((-to_reference).exp() + to_reference - 1)).sum()
    loss = policy - ppo.entropy_bonus * bonus + ppo.kl_penalty * penalty
    return {LOSS: loss, POLICY_LOSS: policy, ENTROPY_TERM: bonus, KL_TERM: penalty}


def _divisor(mean: str, sample: Sample, batch: Sequence[Sample]) -> int:
    return {
        "token-mean": sum(int(each.counted.sum()) for each in batch),
        "seq-mean-token-mean": len(batch) * max(1, int(sample.counted.sum())),
        "seq-mean-token-sum": len(batch),
    }[mean]


def _policy_loss(ppo: Ppo, sample: Sample, moved: torch.Tensor) -> torch.Tensor:
    ratio = (moved + torch.from_numpy(sample.log_ratio_to_old)).exp()
    advantages = torch.from_numpy(sample.advantages)
    clipped = torch.where(
        advantages >= 0, ratio.clamp(max=1 + ppo.clip_high), ratio.clamp(1 - ppo.clip_low, ppo.clip_dual)
    )
    return -advantages * clipped * (torch.from_numpy(sample.importance) if ppo.weighted else 1)
