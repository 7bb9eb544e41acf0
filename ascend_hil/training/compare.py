"""Compares the traces of an engine's ranks with the reference. Each comparison names its worst token or tensor."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from ascend_hil.evidence import Measure, describe_place, worst_of
from ascend_hil.record.model import Place
from ascend_hil.training import limits
from ascend_hil.training.divergence import LayerSearch
from ascend_hil.training.reference import Reference
from ascend_hil.training.trace import (
    ENTROPY_TERM,
    GRADIENT_NORM,
    KL_TERM,
    LOG_PROBS,
    LOSS,
    NEXT_RATE,
    Tensors,
    Trace,
)

_BF16_UNIT = "times the reference's own bf16 error"
_SMALLEST = 1e-30


@dataclass(frozen=True)
class Comparison:
    """A narrow check calls single methods, and the others `everything`. Steps count from 0, but from 1 in messages."""

    measure: Measure
    traces: Sequence[Trace]
    reference: Reference
    tensors: Callable[[str], bool] = lambda name: True  # which gradients and weights to judge
    title: str = ""  # goes before the name of each measurement of a step

    def everything(self) -> None:
        if not self.reference.exact.steps:
            raise AssertionError("the reference has no step, so there is nothing to compare")
        self.measure.observe("model", self.reference.spec.model.name)
        if self.reference.spec.trains:
            self.loaded_weights()
        for step in self.reference.exact.steps:
            self.step(step)

    def step(self, step: int) -> None:
        """Compares the quantities that the engine must report, and any other that a rank reports."""
        found = [trace.steps[step] for trace in self.traces]
        for quantity in dict.fromkeys(chain([LOG_PROBS], *(each.tokens for each in found))):
            self.tokens(step, quantity)
        if self.reference.spec.trains:
            for name in dict.fromkeys(chain(self._required_scalars(step), *(each.scalars for each in found))):
                self.scalar(step, name)
            self.gradients(step)
            self.weights(step)

    def tokens(
        self,
        step: int,
        quantity: str = LOG_PROBS,
        sequences: Iterable[int] | None = None,
        label: str = "",
        known_as: str = "",
    ) -> None:
        """`label` replaces the quantity for people, and `known_as` for known defects."""
        name = f"step {step + 1}: error in {label or quantity}"
        self._limit(
            step, name, known_as or quantity, self._token_errors(name, step, quantity, sequences), limits.TOKENS
        )

    def scalar(self, step: int, quantity: str) -> None:
        exact, rounded = self._expected(lambda trace: trace.steps[step].scalars[quantity])
        scale = max(abs(exact), 1.0)
        if rounded:  # one number's error can be small by chance
            least = scale * self._least_bf16_error(step, quantity)
            scale = _usable(np.max([least, *(abs(each - exact) for each in rounded)]))
        values = {
            Place(rank=rank): value
            for rank, trace in enumerate(self.traces)
            if (value := trace.steps[step].scalars.get(quantity)) is not None
        }
        errors = {place: abs(value - exact) / scale for place, value in values.items()}
        if not errors:
            raise AssertionError(f"step {step + 1}: no rank reports the {quantity}: its metric was renamed or removed")
        worst = worst_of(errors)
        where = f"{describe_place(worst)}, which has {values[worst]:.7g} for {exact:.7g}"
        limit = limits.GRADIENTS if quantity == GRADIENT_NORM else limits.SCALARS
        self._limit(step, f"step {step + 1}: error in {quantity}", quantity, errors, limit, where)

    def gradients(self, step: int) -> None:
        name = f"step {step + 1}: error in gradients"
        errors = self._tensor_errors(name, lambda trace: trace.steps[step].gradients, {})
        self._limit(step, name, "gradients", errors, limits.GRADIENTS)

    @contextlib.contextmanager
    def against_known_error(self, wrong: Reference, traces: Sequence[Trace] = ()) -> Iterator["Comparison"]:
        """See `Measure.against_known_error`. `traces` replace the ranks' own, where those can be put right."""
        with self.measure.against_known_error() as measure:
            yield replace(self, measure=measure, reference=wrong, traces=traces or self.traces)

    def weights(self, step: int) -> None:
        """Compares their change since the start. Beside the weights themselves, even a wholly wrong step is small."""

        def change(trace: Trace) -> Tensors:
            return {key: after - trace.initial[key].astype(float) for key, after in trace.steps[step].weights.items()}

        name = f"step {step + 1}: error in weights"
        slack = {key: (step + 1) * self._rounding * _length(each) for key, each in self.reference.exact.initial.items()}
        self._limit(step, name, "weights", self._tensor_errors(name, change, slack), limits.WEIGHTS)

    def loaded_weights(self) -> None:
        name, exact = "error in loaded weights", self.reference.exact.initial
        errors = {
            Place(key, rank=rank): _distance(values, exact[key])
            for rank, key, values in self._found(name, exact, lambda trace: trace.initial)
            if self.tensors(key)
        }
        self.measure.each_at_most(name, errors, self._rounding, quantity="loaded-weights")

    def _required_scalars(self, step: int) -> list[str]:
        """All that the reference has, except the terms of the loss with weight 0, which verl need not compute."""
        ppo = self.reference.spec.ppo
        weights = {ENTROPY_TERM: ppo.entropy_bonus, KL_TERM: ppo.kl_penalty} if ppo else {}
        computed = self.reference.exact.steps[step].scalars
        return [LOSS, GRADIENT_NORM, *(name for name in computed if weights.get(name) != 0)]

    def _locate(self, step: int, quantity: str, worst: Place) -> None:
        """Names the first wrong layer for a quantity that is over its limit. A check keeps the first such name."""
        if self.measure.divergence:
            return
        search = LayerSearch(self.traces, self.reference, step)
        if quantity in (GRADIENT_NORM, NEXT_RATE, "gradients", "weights"):
            self.measure.divergence = search.for_update(self._wrong_gradients(step), worst)
        else:
            self.measure.divergence = search.for_outputs(worst)

    @property
    def _rounding(self) -> float:
        return max(limits.ROUNDING[trace.weights_in] for trace in self.traces)

    def _expected(self, part: Callable[[Trace], Any]) -> tuple[Any, list[Any]]:
        return part(self.reference.exact), [part(trace) for trace in self.reference.in_bf16]

    def _found(self, name: str, exact: Mapping, part: Callable[[Trace], Mapping]) -> list[tuple[int, Any, np.ndarray]]:
        found = [(rank, key, values) for rank, trace in enumerate(self.traces) for key, values in part(trace).items()]
        _require_same_layout(name, [(key, values) for _, key, values in found], exact)
        return found

    def _token_errors(self, name: str, step: int, quantity: str, sequences: Iterable[int] | None) -> dict[Place, float]:
        exact, rounded = self._expected(lambda trace: trace.steps[step].tokens[quantity])
        chosen = set(exact if sequences is None else sequences)
        scale = _largest_gap(rounded, exact) if rounded else 1.0
        found = self._found(name, exact, lambda trace: trace.steps[step].tokens.get(quantity, {}))
        return {
            Place(sequence=index, token=token, rank=rank): error / scale
            for rank, index, values in found
            if index in chosen
            for token, error in enumerate(np.abs(values - exact[index]).tolist())
        }

    def _tensor_errors(
        self, name: str, part: Callable[[Trace], Tensors], slack: dict[str, float]
    ) -> dict[Place, float]:
        exact, rounded = self._expected(part)
        scales = _scales(exact, rounded)
        return {
            Place(key, rank=rank): np.maximum(_length(values - exact[key]) - slack.get(key, 0), 0) / scales[key]
            for rank, key, values in self._found(name, exact, part)
            if self.tensors(key)
        }

    def _least_bf16_error(self, step: int, quantity: str) -> float:
        least = limits.ROUNDING["bf16"] / 2
        if quantity != GRADIENT_NORM:
            return least
        return max(least, _typical_error(*self._expected(lambda trace: trace.steps[step].gradients)) / 2)

    def _limit(
        self, step: int, name: str, quantity: str, errors: Mapping[Place, float], limit: limits.Limit, where: str = ""
    ) -> None:
        most, unit = self._most(limit), _BF16_UNIT if self.reference.rounded else ""
        self.measure.each_at_most(self.title + name, errors, most, unit=unit, where=where, quantity=quantity)
        if not self.measure.measurements[-1].within_limit:
            self._locate(step, quantity, worst_of(errors))

    def _wrong_gradients(self, step: int) -> dict[Place, float]:
        """Leaves out missing gradients, because `gradients` reports those."""
        exact, rounded = self._expected(lambda trace: trace.steps[step].gradients)
        scales, most = _scales(exact, rounded), self._most(limits.GRADIENTS)
        errors = {
            Place(key, rank=rank): _length(values - exact[key]) / scales[key]
            for rank, trace in enumerate(self.traces)
            for key, values in trace.steps[step].gradients.items()
            if key in exact and values.shape == exact[key].shape and self.tensors(key)
        }
        return {place: error for place, error in errors.items() if not error <= most}

    def _most(self, limit: limits.Limit) -> float:
        return limit.bf16 if self.reference.rounded else limit.in_fp32(self.reference.spec.model.info.layers)


def same_tensors(
    measure: Measure, name: str, found: Tensors, expected: Tensors, limit: float = 0, quantity: str = ""
) -> None:
    """Compares tensors that should be copies. They may differ by one rounding at most."""
    _require_same_layout(name, list(found.items()), expected)
    errors = {Place(key): _distance(values, expected[key]) for key, values in found.items()}
    measure.each_at_most(name, errors, limit, quantity=quantity)


def record_worst(measure: Measure, name: str, errors: Mapping[str, float], limit: float) -> None:
    """`Measure.each_at_most`, for errors that are keyed by a tensor's name."""
    measure.each_at_most(name, {Place(key): error for key, error in errors.items()}, limit)


def _require_same_layout(name: str, found: Sequence[tuple[Any, np.ndarray]], expected: Mapping) -> None:
    keys = {key for key, _ in found}
    if missing := sorted(expected.keys() - keys):
        raise AssertionError(f"{name}: {len(missing)} of {len(expected)} are missing, such as {missing[0]}")
    if unknown := sorted(keys - expected.keys()):
        raise AssertionError(f"{name}: {len(unknown)} should not be there, such as {unknown[0]}")
    for key, values in found:
        if values.shape != expected[key].shape:
            raise AssertionError(f"{name}: {key} has the shape {values.shape}, not {expected[key].shape}")


def _distance(values: np.ndarray, expected: np.ndarray) -> float:
    return _length(values - expected) / max(_length(expected), _SMALLEST)


def _length(values: np.ndarray) -> float:
    return float(np.sqrt(np.square(values, dtype=float).sum()))


def _largest_gap(rounded: Sequence[Mapping[int, np.ndarray]], exact: Mapping[int, np.ndarray]) -> float:
    return _usable(np.max([np.abs(run[index] - exact[index]).max() for run in rounded for index in exact]))


def _usable(scale: float) -> float:
    """An infinite scale would excuse any error."""
    return max(float(scale), _SMALLEST) if np.isfinite(scale) else np.nan


def _scales(exact: Tensors, rounded: Sequence[Tensors]) -> dict[str, float]:
    """What each tensor's error is divided by: its length in fp32, and the reference's own error in bf16."""
    lengths = {key: _length(values) for key, values in exact.items()}
    shortest = limits.NEGLIGIBLE * np.median([length for length in lengths.values() if length > 0] or [0])
    lengths = {key: max(length, shortest) for key, length in lengths.items()}
    if not rounded:
        return {key: _usable(length) for key, length in lengths.items()}
    typical = _typical_error(exact, rounded)  # a tensor of a few elements can be close by chance
    return {
        key: _usable(np.max([typical * lengths[key], *(_length(run[key] - exact[key]) for run in rounded)]))
        for key in exact
    }


def _typical_error(exact: Tensors, rounded: Sequence[Tensors]) -> float:
    moving = {key: values for key, values in exact.items() if values.any()}
    errors = [_length(run[key] - values) / _length(values) for run in rounded for key, values in moving.items()]
    return float(np.median([error for error in errors if error != 0] or [0]))
