"""Compares one of a job's models with plain transformers, at the weights that it really had. Only the audit uses this.

Each update has three parts: the model's outputs, the gradients, and the optimizer's step. Each is computed from the
recorded result of the one before. So rounding never carries over, and a job keeps its own precision and epsilon.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from transformers import AutoImageProcessor

from ascend_hil.evidence import Measure
from ascend_hil.integrity.observer import Row
from ascend_hil.job import task
from ascend_hil.job.record import Job, StageError, Tokens, Update, measured
from ascend_hil.job.settings import RoleSettings
from ascend_hil.models.checkpoint import Checkpoint
from ascend_hil.training import limits, reference_model, side_losses
from ascend_hil.training.compare import Comparison, record_worst, same_tensors
from ascend_hil.training.reference import Reference
from ascend_hil.training.reference_names import as_loaded
from ascend_hil.training.spec import TrainingSpec
from ascend_hil.training.trace import ENTROPY, LOG_PROBS, StepTrace, Tensors, Trace

Outputs = dict[str, np.ndarray]  # by verl's name, for each token of each response, padded with zeros
Loss = Callable[[list[Row], Outputs], tuple[float, Outputs]]  # its value, and its gradient by each output

_BF16_RUNS = 4
_NAMES = {"log_probs": LOG_PROBS, "entropy": ENTROPY, "values": "values"}
# Megatron's gradients are read in bf16, and weights that are kept in bf16 have Adam's moments in it too.
_ROUNDED_STEP = 4 * limits.ROUNDING["bf16"]
_USUAL_WEIGHT = 0.04  # most of a trained model's are smaller. A toy's are larger, and so lose more of a step
_MAX_LOST_SHARE = 0.5
_NEAR_THE_CLIP = 2.0**-7  # of a value, or of 1: the rounding of a bound that is computed in bf16


def tokens_of(row: Row) -> Tokens:
    return tuple(int(token) for token in (*row["prompts"], *row["responses"]))


def padded(rows: Sequence[np.ndarray]) -> np.ndarray:
    width = max(map(len, rows))
    return np.array([np.pad(row, (0, width - len(row))) for row in rows])


def token_error(stage: str, step: int, what: str, comparison: Comparison, output: str) -> StageError:
    return measured(
        stage, step, f"error in {what}", lambda it: replace(comparison, measure=it).tokens(0, _NAMES[output])
    )


class Network:
    """Plain transformers, one sequence at a time."""

    def __init__(self, spec: TrainingSpec, folder: Path, temperature: float, like: Tensors, role: str) -> None:
        """`like` has the shapes of the adapters and of a critic's head. `role` may also be vllm."""
        self.spec, self._folder, self._temperature = spec, folder, temperature or 1
        self._is_critic = role == "critic"
        self._model: Any = reference_model._load(spec, folder)
        self.stored = {name: each.detach().numpy().copy() for name, each in self._model.named_parameters()}
        if role == "vllm":  # verl bans these there
            banned = torch.tensor([task.PICTURE, task.VIDEO])
            self._model.lm_head.register_forward_hook(lambda *call: call[-1].index_fill(-1, banned, -1e4))
        if self._is_critic:
            self.stored.pop("lm_head.weight", None)
            self._model.lm_head = torch.nn.Linear(self._model.lm_head.in_features, 1, bias="lm_head.bias" in like)
        if spec.lora:
            adapters = {name: it for name, it in like.items() if ".lora_" in name}
            reference_model._add_adapters(self._model, spec.lora, adapters)

    def compare(self, weights: Tensors, rows: list[Row], found: Outputs, slopes: Outputs | None = None) -> Comparison:
        """`slopes` are the loss's gradient by the outputs."""
        self._load(weights)
        runs = limits.BF16_RUNS_OF_A_CHECKPOINT if isinstance(self.spec.model, Checkpoint) else _BF16_RUNS
        samples, runs = list(map(self._sample, rows)), runs if self.spec.precision == "bf16" else 0
        roundings = [
            reference_model._rounding("fp32", 0),
            *(reference_model._rounding("bf16", number) for number in range(runs)),
        ]
        exact, *rounded = (Trace(steps={0: self._run(samples, each, slopes)}) for each in roundings)
        reference = Reference(self.spec, exact, rounded[0] if rounded else None, tuple(rounded[1:]))
        lengths = [len(row["responses"]) for row in rows]
        tokens = {_NAMES[name]: {n: it[n, :length] for n, length in enumerate(lengths)} for name, it in found.items()}
        return Comparison(Measure(), [Trace(steps={0: StepTrace(tokens)})], reference)

    def log_probs(self, weights: Tensors, rows: list[Row]) -> list[np.ndarray]:
        self._load(weights)
        step = self._run(list(map(self._sample, rows)), reference_model._rounding("fp32", 0), None)
        return list(step.tokens[LOG_PROBS].values())

    def gradients(self, weights: Tensors, rows: list[Row], slopes: Outputs) -> Tensors:
        self._load(weights)
        return self._run(list(map(self._sample, rows)), reference_model._rounding("fp32", 0), slopes).gradients

    def _load(self, weights: Tensors) -> None:
        with torch.no_grad():
            for name, weight in self._model.named_parameters():
                weight.copy_(torch.from_numpy(weights[name]) if name in weights else 0)

    def _sample(self, row: Row) -> Any:
        tokens, picture, info = tokens_of(row), {}, self.spec.model.info
        if task.PICTURE in tokens:
            processor = AutoImageProcessor.from_pretrained(self._folder / "model")
            picture = dict(processor(task.picture_of(task.question_in(tokens), info), return_tensors="pt"))
        replays = self.spec.router and self.spec.router.replayed
        return SimpleNamespace(
            tokens=np.array(tokens),
            positions=task.positions_of(tokens, info),
            prompt_length=len(row["prompts"]),
            temperature=self._temperature,
            picture={name: each.numpy() for name, each in picture.items()},
            counted=row["response_mask"],
            routes=task.routes_of(tokens, info) if replays else None,
        )

    def _run(self, samples: list[Any], rounding: reference_model.Rounding, slopes: Outputs | None) -> StepTrace:
        step, trained = StepTrace(), {name: it for name, it in self._model.named_parameters() if it.requires_grad}
        for weight in trained.values():
            weight.grad = torch.zeros_like(weight)
        for index, sample in enumerate(samples):
            with (
                torch.set_grad_enabled(bool(slopes)),
                side_losses.collected(self.spec, self._model, sample, samples) as terms,
            ):
                outputs = {name: it[sample.prompt_length - 1 :] for name, it in self._forward(sample, rounding).items()}
                for name, slope in (slopes or {}).items():
                    terms.append((outputs[_NAMES[name]] * torch.from_numpy(slope[index, : len(sample.counted)])).sum())
                if slopes:
                    torch.stack([term.double() for term in terms]).sum().backward()
            for name, values in outputs.items():
                step.tokens.setdefault(name, {})[index] = values.detach().numpy()
        step.gradients = {name: weight.grad.numpy() for name, weight in trained.items()}
        return step

    def _forward(self, sample: Any, rounding: reference_model.Rounding) -> dict[str, torch.Tensor]:
        if not self._is_critic:
            return reference_model._forward(self._model, sample, rounding)
        inputs = {"input_ids": sample.tokens[None], "position_ids": sample.positions[..., None, :], **sample.picture}
        given = {name: torch.from_numpy(each) for name, each in inputs.items()} | {"use_cache": False}
        weights = {name: rounding(weight) for name, weight in self._model.named_parameters()}
        return {"values": torch.func.functional_call(self._model, weights, kwargs=given).logits[0, :-1, 0].float()}


class Learner:
    """Follows the recorded updates of the actor or of the critic."""

    def __init__(
        self,
        job: Job,
        name: str,
        role: RoleSettings,
        updates: Iterable[Update],
        folder: Path,
        temperature: float,
        steps: int,
    ) -> None:
        """`steps` is the length of its schedule."""
        by_rank = defaultdict(list)
        for update in (each for each in updates if each.role == name):
            by_rank[update.rank].append(_with_transformers_names(update, job) if role.on_megatron else update)
        self.name, self._role, self._spec = name, role, role.spec(job.model, steps)
        self.pending = deque(zip(*(by_rank[rank] for rank in sorted(by_rank)), strict=False))
        self.weights: Tensors = (self.pending[0][0].before if self.pending else None) or {}
        self.network = Network(self._spec, folder, temperature, self.weights, name)
        self._adam = _Adam(self._spec, self.weights)
        self.schedule_step = 0
        self.results: dict[int, list[tuple[float, float]]] = defaultdict(list)  # by step, each loss and gradient norm

    @property
    def is_exact(self) -> bool:
        return self._spec.precision == "fp32"

    @property
    def metric_limit(self) -> float:
        return limits.GRADIENTS.fp32 if self.is_exact else 2 * limits.ROUNDING["bf16"]

    def loaded(self) -> StageError:
        stored = self.network.stored
        found = {name: each for name, each in self.weights.items() if name in stored}
        limit = limits.ROUNDING[
            "bf16" if self._role.on_megatron or not self.is_exact or self._has_bf16_weights else "fp32"
        ]
        what = f"error in the {self.name}'s first weights"
        return measured("start-up", 0, what, lambda measure: same_tensors(measure, what, found, stored, limit))

    @property
    def _has_bf16_weights(self) -> bool:
        return bool(self.pending and self.pending[0][0].rounded)

    def resumed(self, step: int) -> Iterator[StageError]:
        """Compares the loaded weights, if the next update is the first after a restart."""
        if self.pending and self.results and (found := self.pending[0][0].before):
            what = f"error in the {self.name}'s weights after loading"
            yield measured("checkpoint", step, what, lambda measure: same_tensors(measure, what, found, self.weights))

    def next_sequences(self) -> list[Tokens]:
        return [tokens for rank in self.pending[0] for tokens, _ in rank.outputs] if self.pending else []

    def update(self, step: int, rows: list[Row], loss: Loss) -> Iterator[StageError]:
        """`rows` are those of `next_sequences`."""
        ranks = self.pending.popleft()
        recorded = [values for rank in ranks for _, values in rank.outputs]
        outputs = {
            name: padded([each[name][len(row["prompts"]) - 1 : -1] for row, each in zip(rows, recorded, strict=True)])
            for name in recorded[0]
        }
        value, slopes = loss(rows, outputs)
        if "values" in outputs and not self.is_exact:
            slopes = {"values": self._slopes_at_the_clip(rows, outputs["values"], loss, ranks[0].gradients)}
        comparison = self.network.compare(self.weights, rows, outputs, slopes)
        for name in outputs:
            yield token_error("update", step, f"the {self.name}'s {_NAMES[name]} while it trains", comparison, name)
        # A weight that no sequence reaches may have no gradient.
        unreached = {name: it for name, it in comparison.reference.exact.steps[0].gradients.items() if not it.any()}
        traces = [Trace(steps={0: StepTrace(gradients=unreached | rank.gradients)}) for rank in ranks]
        what = f"error in the {self.name}'s gradients"
        yield measured("update", step, what, lambda it: Comparison(it, traces, comparison.reference).gradients(0))
        self.results[step].append((value, _norm(ranks[0].gradients.values())))
        yield from self._optimizer_step(step, ranks)
        self.weights = ranks[0].after

    def _slopes_at_the_clip(self, rows: list[Row], values: np.ndarray, loss: Loss, found: Tensors) -> np.ndarray:
        """Where a value lies on the bound of its clip, rounding decides whether it is clipped, and the loss has no one
        gradient. Such a token takes the slope between those of the two sides that fits the found gradients best."""
        margin = _NEAR_THE_CLIP * np.maximum(np.abs(values), 1)
        below, slopes, above = (loss(rows, {"values": values + side * margin})[1]["values"] for side in (-1, 0, 1))
        undecided = (below == 0) != (above == 0)
        if not undecided.any():
            return slopes

        def gradient(given: np.ndarray) -> np.ndarray:
            tensors = self.network.gradients(self.weights, rows, {"values": given})
            return np.concatenate([tensors[name].ravel() for name in found])

        slopes[undecided], whole = 0, (below + above)[undecided]
        units = np.eye(values.size)[undecided.ravel()].reshape(-1, *values.shape)
        left = np.concatenate([each.ravel() for each in found.values()]) - gradient(slopes)
        fitted = np.linalg.lstsq(np.stack([gradient(unit) for unit in units], 1), left, rcond=None)[0]
        slopes[undecided] = whole * np.clip(np.nan_to_num(fitted / whole), 0, 1)
        return slopes

    def _optimizer_step(self, step: int, ranks: Sequence[Update]) -> Iterator[StageError]:
        """Megatron's own weights are in fp32, and show only rounded. So there the reference keeps its own."""
        first, adam = ranks[0], self._adam
        if not self._role.on_megatron:
            adam.start_from(self.weights)
        adam.step(first.gradients, self._role.optim["lr"] * self._spec.optimizer.share_of_peak(self.schedule_step))
        rounding, limit = (limits.ROUNDING["bf16"], _ROUNDED_STEP) if first.rounded else (2.0**-22, limits.WEIGHTS.fp32)
        errors = {
            name: max(
                _norm([np.maximum(np.abs(rank.after[name] - wanted) - rounding * adam.size_of(name), 0)])
                for rank in ranks
            )
            / max(_norm([wanted - adam.start[name]]), 1e-30)
            for name, wanted in adam.weights.items()
        }
        what = f"error in the {self.name}'s new weights"
        yield measured("update", step, what, lambda measure: record_worst(measure, what, errors, limit))
        if not self._role.on_megatron:
            small = {name: np.abs(adam.start[name]) < _USUAL_WEIGHT for name in first.gradients}
            lost = _norm((first.after[name] - adam.weights[name])[chosen] for name, chosen in small.items())
            whole = _norm((adam.start[name] - adam.weights[name])[chosen] for name, chosen in small.items())
            what = f"share of the {self.name}'s step that its weights round away"
            yield StageError("update", step, what, lost / (whole or 1), _MAX_LOST_SHARE)


def _with_transformers_names(update: Update, job: Job) -> Update:
    """Megatron's tensors are read through its export, which has the layout of a published checkpoint."""

    def renamed(tensors: Tensors) -> Tensors:
        found = as_loaded(job.model.config, {name: torch.from_numpy(each) for name, each in tensors.items()})
        return {name: each.numpy() for name, each in found.items()}

    if job.model.info.has_tensor_table:
        return update
    before = update.before and renamed(update.before)
    return replace(update, before=before, gradients=renamed(update.gradients), after=renamed(update.after))


class _Adam:
    """AdamW, arXiv:1711.05101, after clipping by the norm. In float64."""

    def __init__(self, spec: TrainingSpec, weights: Tensors) -> None:
        self._options = spec.optimizer
        self._moments: dict[str, tuple[Any, Any, int]] = defaultdict(lambda: (0.0, 0.0, 0))
        self.start_from(weights)

    def start_from(self, weights: Tensors) -> None:
        self.start = {name: each.astype(float) for name, each in weights.items()}
        self.weights = dict(self.start)

    def size_of(self, name: str) -> np.ndarray:
        """Of the numbers that are rounded. Megatron's export adds 1 to some norms."""
        size: np.ndarray = np.maximum(np.abs(self.start[name]), np.abs(self.weights[name]))
        return size

    def step(self, gradients: Tensors, rate: float) -> None:
        options, (beta1, beta2) = self._options, self._options.betas
        scale = min(1.0, options.clip / (_norm(gradients.values()) + 1e-6))
        for name, values in gradients.items():
            gradient, (mean, square, count) = values.astype(float) * scale, self._moments[name]
            mean = beta1 * mean + (1 - beta1) * gradient
            square = beta2 * square + (1 - beta2) * gradient**2
            count += 1
            self._moments[name] = mean, square, count
            direction = mean / (1 - beta1**count) / (np.sqrt(square / (1 - beta2**count)) + options.epsilon)
            decay = options.weight_decay if options.decays_vectors or values.ndim > 1 else 0
            self.weights[name] = self.weights[name] * (1 - rate * decay) - rate * direction


def _norm(tensors: Iterable[np.ndarray]) -> float:
    return float(np.sqrt(sum(np.square(each, dtype=np.float64).sum() for each in tensors)))
