"""The critic's oracle: a linear head on plain transformers' last hidden states, and the clipped value loss."""

import torch

from ascend_hil.models.toy_maker import auto_class
from ascend_hil.ranks import Rank
from ascend_hil.training.activations import watched
from ascend_hil.training.batches import batch
from ascend_hil.training.critic import CLIP, HEAD, VALUES
from ascend_hil.training.spec import TrainingSpec
from ascend_hil.training.trace import GRADIENT_NORM, LOSS, StepTrace, Tensors, Trace, digests


def train(rank: Rank, spec: TrainingSpec, head: Tensors) -> Trace:
    """A sample's advantages serve as its returns, and its ratios say how far the values have moved."""
    eager = {"attn_implementation": "eager", "experts_implementation": "eager"}
    body = (
        auto_class(spec.model.config)
        .from_pretrained(spec.model.folder(rank.folder), dtype=torch.float32, **eager)
        .model
    )
    weights = dict(body.named_parameters("model")) | {
        name: torch.tensor(each).requires_grad_() for name, each in head.items()
    }
    samples, step, total = batch(spec, 0), StepTrace({VALUES: {}}), 0.0
    counted = sum(int(sample.counted.sum()) for sample in samples)
    for index, sample in enumerate(samples):
        with watched(body, spec, step.sequences):
            hidden = body(input_ids=torch.from_numpy(sample.tokens)[None], use_cache=False).last_hidden_state[0]
            every = torch.nn.functional.linear(hidden, weights[f"{HEAD}weight"], weights.get(f"{HEAD}bias"))[:, 0]
            new, returns = every[sample.prompt_length - 1 : -1], torch.from_numpy(sample.advantages)
            old = new.detach() - torch.from_numpy(sample.log_ratio_to_old)
            errors = torch.maximum((new - returns) ** 2, (old + (new - old).clamp(-CLIP, CLIP) - returns) ** 2)
            loss = (errors * torch.from_numpy(sample.counted)).sum() / 2 / counted
            loss.backward()
        step.tokens[VALUES][index], total = new.detach().numpy(), total + loss.item()
    gradients = {name: torch.zeros_like(each) if each.grad is None else each.grad for name, each in weights.items()}
    norm = sum(each.double().square().sum().item() for each in gradients.values()) ** 0.5
    step.scalars, step.gradients = {LOSS: total, GRADIENT_NORM: norm}, digests(gradients.items())
    return Trace(steps={0: step})
