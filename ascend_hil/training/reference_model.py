"""The reference: plain transformers on the CPU, one sequence at a time, with no padding, packing or sharding.

It runs in a process that can import neither verl nor torch_npu.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
import transformers
import transformers.generation.utils
import transformers.modeling_layers
import transformers.modeling_utils  # with the two above, seconds that each fork would pay for its first model
from torch import nn

from ascend_hil.errors import HilError
from ascend_hil.models import toy_maker
from ascend_hil.models.info import Config
from ascend_hil.models.shrinking import Scale
from ascend_hil.models.tiny import seeded_adapter
from ascend_hil.models.toy import Toy
from ascend_hil.ranks import Rank
from ascend_hil.training import side_losses
from ascend_hil.training.activations import watched
from ascend_hil.training.batches import Sample, batch
from ascend_hil.training.spec import VALUE_CLIP, Lora, Ppo, Precision, TrainingSpec
from ascend_hil.training.trace import (
    CRITIC_HEAD,
    ENTROPY,
    ENTROPY_TERM,
    GRADIENT_NORM,
    KL_TERM,
    LOG_PROBS,
    LOSS,
    NEXT_RATE,
    POLICY_LOSS,
    SQUARED_PROBS,
    VALUES,
    StepTrace,
    Tensors,
    Trace,
    digests,
)

Weights = dict[str, torch.Tensor]
Rounding = Callable[[torch.Tensor], torch.Tensor]

_NOISE = 2.0**-11  # relative; a sixteenth of bf16's widest gap


def train(
    rank: Rank,
    spec: TrainingSpec,
    precision: Precision,
    package: Path,
    perturbation: int = 0,
    adapters: Tensors | None = None,
) -> Trace:
    """`package` is the transformers in the caller's cache key. Each `perturbation` gives other rounding errors.

    `adapters` are LoRA matrices to start from, in place of seeded ones on every linear layer.
    """
    loaded = Path(transformers.__file__).parent
    if not loaded.samefile(package):
        raise HilError(f"the reference imported {loaded}, not {package}", "Put the one that you mean on PYTHONPATH.")
    model = _load(spec, rank.folder)
    if spec.lora:
        _add_adapters(model, spec.lora, adapters or dict(_seeded_adapters(model, spec.lora)))
    weights = dict(model.named_parameters())
    trained = {name: weight for name, weight in weights.items() if weight.requires_grad}
    optimizer = _optimizer(spec, trained)
    weights |= stored_buffers(model)
    trace = Trace(digests(weights.items()))
    for number in range(spec.steps):
        step = trace.steps[number] = _run_batch(spec, batch(spec, number), model, _rounding(precision, perturbation))
        if spec.trains:
            _update(spec, number, optimizer, trained, step)
            step.weights = digests(weights.items())
    return trace


def train_critic(rank: Rank, spec: TrainingSpec, head: Tensors) -> Trace:
    """A linear head on the last hidden states, with the clipped value loss.

    A sample's advantages serve as its returns, and its ratios say how far the values have moved.
    """
    body = _load(spec, rank.folder).model
    weights = dict(body.named_parameters("model"))
    weights |= {name: torch.tensor(each).requires_grad_() for name, each in head.items()}
    head_weight, head_bias = weights[f"{CRITIC_HEAD}weight"], weights.get(f"{CRITIC_HEAD}bias")
    samples, step, total = batch(spec, 0), StepTrace({VALUES: {}}), 0.0
    counted = sum(int(sample.counted.sum()) for sample in samples)
    for index, sample in enumerate(samples):
        with watched(body, spec, step.sequences):
            hidden = body(input_ids=torch.from_numpy(sample.tokens)[None], use_cache=False).last_hidden_state[0]
            every = nn.functional.linear(hidden, head_weight, head_bias)[:, 0]
            new, returns = every[sample.prompt_length - 1 : -1], torch.from_numpy(sample.advantages)
            old = new.detach() - torch.from_numpy(sample.log_ratio_to_old)
            clipped = old + (new - old).clamp(-VALUE_CLIP, VALUE_CLIP)
            errors = torch.maximum((new - returns) ** 2, (clipped - returns) ** 2)
            loss = (errors * torch.from_numpy(sample.counted)).sum() / 2 / counted
            loss.backward()
        step.tokens[VALUES][index], total = new.detach().numpy(), total + loss.item()
    gradients = {name: torch.zeros_like(each) if each.grad is None else each.grad for name, each in weights.items()}
    norm = sum(each.double().square().sum().item() for each in gradients.values()) ** 0.5
    step.scalars, step.gradients = {LOSS: total, GRADIENT_NORM: norm}, digests(gradients.items())
    return Trace(steps={0: step})


def make_toy(rank: Rank, name: str, published: Config, scale: Scale) -> Toy:
    return toy_maker.make(name, published, scale)


def stored_buffers(model: nn.Module) -> Weights:
    """The tensors that a checkpoint has and training leaves alone, such as a router's bias."""
    stored = model.state_dict()
    return {name: each for name, each in model.named_buffers() if name in stored}


def _load(spec: TrainingSpec, scratch: Path) -> nn.Module:
    transformers.logging.disable_progress_bar()
    folder = spec.model.folder(scratch)
    model, report = toy_maker.auto_class(spec.model.config).from_pretrained(
        folder,
        dtype=torch.float32,
        attn_implementation="eager",
        experts_implementation="eager",
        output_loading_info=True,
    )
    if missing := sorted(report["missing_keys"]):
        raise HilError(f"{folder} lacks {len(missing)} tensors, such as {missing[0]}", "Use a complete checkpoint.")
    if spec.mtp:
        side_losses.add_mtp_head(model, folder)
    model.float().requires_grad_(spec.trains and not spec.lora)
    if not spec.model.info.has_tensor_table:
        for layer in (each for each in model.modules() if isinstance(each, nn.Linear | nn.Conv1d)):
            layer.register_forward_pre_hook(_in_its_weights_dtype)
    return model


def _in_its_weights_dtype(layer: nn.Linear | nn.Conv1d, inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    """As under autocast. A buffer stays in fp32 while the weights are rounded, and so does its product with them."""
    return tuple(each.to(layer.weight.dtype) for each in inputs)


def _seeded_adapters(model: nn.Module, lora: Lora) -> Iterator[tuple[str, np.ndarray]]:
    of_the_language_model = set(model.get_decoder().modules())
    for name, layer in model.named_modules():
        if isinstance(layer, nn.Linear) and layer in of_the_language_model:
            for half, shape in {"A": (lora.rank, layer.in_features), "B": (layer.out_features, lora.rank)}.items():
                yield (key := f"{name}.lora_{half}.weight"), seeded_adapter(key, shape)


def _add_adapters(model: nn.Module, lora: Lora, adapters: Tensors) -> None:
    for name, values in adapters.items():
        owner, half, _ = name.rsplit(".", 2)
        matrix, layer = nn.Linear(*reversed(values.shape), bias=False), model.get_submodule(owner)
        matrix.weight = nn.Parameter(torch.tensor(values))
        layer.add_module(half, matrix)
        if half == "lora_B":
            layer.register_forward_hook(
                lambda it, x, output: output + it.lora_B(it.lora_A(*x)) * lora.alpha / lora.rank
            )


def _optimizer(spec: TrainingSpec, trained: Weights) -> torch.optim.Optimizer:
    adam = spec.optimizer
    groups = [
        {"params": [weight], "weight_decay": adam.weight_decay if weight.ndim > 1 or adam.decays_vectors else 0.0}
        for weight in trained.values()
    ]
    return torch.optim.AdamW(groups or [{"params": []}], betas=adam.betas, eps=adam.epsilon, foreach=False)


def _rounding(precision: Precision, perturbation: int) -> Rounding:
    """Slight noise makes a few weights round the other way, which changes all later rounding errors."""

    def rounded(weight: torch.Tensor) -> torch.Tensor:
        if perturbation:
            noise = torch.rand(weight.shape, generator=torch.Generator().manual_seed(perturbation)) * 2 - 1
            weight = weight + weight.detach() * noise * _NOISE
        return weight.to(torch.bfloat16 if precision == "bf16" else torch.float32)

    return rounded


def _run_batch(spec: TrainingSpec, samples: list[Sample], model: nn.Module, rounding: Rounding) -> StepTrace:
    step, totals = StepTrace(), Counter[str]()
    for weight in model.parameters():  # one that no sequence reaches still decays, in both engines
        weight.grad = torch.zeros_like(weight) if weight.requires_grad else None
    for index, sample in enumerate(samples):
        with (
            watched(model, spec, step.sequences),
            side_losses.collected(spec, model, sample, samples) as unreported,
        ):
            outputs = _forward(model, sample, rounding)
            if spec.trains:
                shares = _loss_shares(spec.ppo, sample, samples, outputs)
                sum(unreported, shares["loss"]).backward()
                totals.update({name: share.item() for name, share in shares.items()})
        for quantity, values in outputs.items():
            step.tokens.setdefault(quantity, {})[index] = values.detach().numpy()
    step.scalars = dict(totals)
    return step


def _forward(model: nn.Module, sample: Sample, rounding: Rounding) -> dict[str, torch.Tensor]:
    """For each token but the last, what the model says of the next. The weights are rounded for the pass."""
    tokens = torch.from_numpy(sample.tokens)
    inputs = {name: torch.from_numpy(values) for name, values in sample.picture.items()}
    inputs |= {"input_ids": tokens[None], "position_ids": torch.from_numpy(sample.positions).unsqueeze(-2)}
    rounded = {name: rounding(weight) for name, weight in model.named_parameters()}
    logits = torch.func.functional_call(model, rounded, kwargs={**inputs, "use_cache": False}).logits[0, :-1]
    every = (logits / sample.temperature).log_softmax(-1)
    return {
        LOG_PROBS: every.gather(-1, tokens[1:, None])[:, 0].float(),
        ENTROPY: -(every.exp() * every).sum(-1).float(),
        SQUARED_PROBS: every.detach().exp().square().sum(-1).float(),
    }


def _loss_shares(
    ppo: Ppo | None, sample: Sample, samples: Sequence[Sample], outputs: dict[str, torch.Tensor]
) -> dict[str, torch.Tensor]:
    """What one sequence adds to the batch's loss and to each of its terms, written from their definitions."""
    response = slice(sample.prompt_length - 1, None)
    log_probs, entropy = outputs[LOG_PROBS][response], outputs[ENTROPY][response]
    weights = torch.from_numpy(sample.counted) / _divisor(ppo.mean if ppo else "token-mean", sample, samples)
    if ppo is None:
        return {LOSS: -(weights * log_probs).sum()}
    moved = log_probs - log_probs.detach()  # zero, with the gradient of the log-probs
    to_reference = moved + torch.from_numpy(sample.log_ratio_to_reference)
    policy = (weights * _policy_loss(ppo, sample, moved)).sum()
    bonus = (weights * entropy).sum()
    penalty = (weights * ((-to_reference).exp() + to_reference - 1)).sum()
    loss = policy - ppo.entropy_bonus * bonus + ppo.kl_penalty * penalty
    return {LOSS: loss, POLICY_LOSS: policy, ENTROPY_TERM: bonus, KL_TERM: penalty}


def _divisor(mean: str, sample: Sample, samples: Sequence[Sample]) -> int:
    return {
        "token-mean": sum(int(each.counted.sum()) for each in samples),
        "seq-mean-token-mean": len(samples) * max(1, int(sample.counted.sum())),
        "seq-mean-token-sum": len(samples),
    }[mean]


def _policy_loss(ppo: Ppo, sample: Sample, moved: torch.Tensor) -> torch.Tensor:
    ratio = (moved + torch.from_numpy(sample.log_ratio_to_old)).exp()
    advantages = torch.from_numpy(sample.advantages)
    clipped = torch.where(
        advantages >= 0, ratio.clamp(max=1 + ppo.clip_high), ratio.clamp(1 - ppo.clip_low, ppo.clip_dual)
    )
    return -advantages * clipped * (torch.from_numpy(sample.importance) if ppo.weighted else 1)


def _update(
    spec: TrainingSpec, number: int, optimizer: torch.optim.Optimizer, trained: Weights, step: StepTrace
) -> None:
    adam, gradients = spec.optimizer, {name: weight.grad for name, weight in trained.items()}
    step.gradients = digests(gradients.items())
    norm = sum(torch.linalg.vector_norm(each, dtype=torch.float64).item() ** 2 for each in gradients.values()) ** 0.5
    step.scalars |= {GRADIENT_NORM: norm, NEXT_RATE: adam.share_of_peak(number + 1)}
    if norm > adam.clip:
        for gradient in gradients.values():
            gradient *= adam.clip / norm
    for group in optimizer.param_groups:
        group["lr"] = spec.learning_rate * adam.share_of_peak(number)
    optimizer.step()
