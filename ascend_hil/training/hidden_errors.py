"""How far an engine's hidden states and their gradients are from the reference's, after each part of the model.

Engines pad, pack, reorder and cut their tokens, and that code is under test too. So no layout is assumed: each token
of the reference is paired with the nearest row on any rank. That can only understate an error.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ascend_hil.record.model import Place
from ascend_hil.training import limits
from ascend_hil.training.reference import Reference
from ascend_hil.training.trace import Activations, Pass, StepTrace

_VALUES_FIRST = 10  # in pairing, gradients decide only between rows of equal values, such as one token's embeddings


@dataclass(frozen=True)
class Error:
    share: float  # of the limit
    place: Place


@dataclass(frozen=True)
class _Rows:
    values: np.ndarray
    gradients: np.ndarray  # zero where none arrived
    ranks: np.ndarray


@dataclass(frozen=True)
class HiddenErrors:
    """Of one step. Parts are numbered as in layers.py."""

    ranks: Sequence[StepTrace]
    reference: Reference
    step: int
    last: int  # the final norm

    @property
    def complete(self) -> bool:
        """Whether both sides show every part, in every pass."""
        shown = [{part for each in passes for part in each} for passes in self._passes]
        return bool(shown and self._sequences) and all(parts == set(range(self.last + 1)) for parts in shown)

    def of_output(self, part: int) -> Error:
        """In the worse of the passes: the one for log-probs, and the one that trains."""
        exact, errors = _expected(self._sequences, part).values, []
        for passes in self._passes:
            found = _found(passes, part)
            nearest = _nearest(exact, found.values)
            rounded = [each.values for each in self._in_bf16(part)]
            errors.append(self._error(found.values[nearest], found.ranks[nearest], exact, rounded))
        return max(errors, key=lambda error: error.share)

    def of_gradient(self, part: int) -> Error | None:
        """Of the gradient of the part's output. None if nothing before it trains."""
        exact = _expected(self._sequences, part)
        if exact.gradients is None:
            return None
        found = _found(self._passes[-1], part)
        gradients = found.gradients / self._loss_scale
        weight = _VALUES_FIRST * _sizes(exact.gradients)[0] / _sizes(exact.values)[0]
        nearest = _nearest(
            np.hstack([weight * exact.values, exact.gradients]), np.hstack([weight * found.values, gradients])
        )
        rounded = [each.gradients for each in self._in_bf16(part) if each.gradients is not None]
        return self._error(gradients[nearest], found.ranks[nearest], exact.gradients, rounded)

    @cached_property
    def _loss_scale(self) -> float:
        """Engines multiply the loss by a count of ranks or tokens, and divide only the weights' gradients by it."""
        exact, found = _expected(self._sequences, self.last), _found(self._passes[-1], self.last)
        if exact.gradients is None:
            return 1.0
        paired, squares = found.gradients[_nearest(exact.values, found.values)], np.square(exact.gradients).sum(1)
        large = squares >= squares.mean()
        scale = float(np.median((paired * exact.gradients).sum(1)[large] / squares[large]))
        return scale if 0 < scale < np.inf else 1.0

    @property
    def _passes(self) -> list[tuple[Pass, ...]]:
        """Each with every rank's share."""
        return list(zip(*(rank.passes for rank in self.ranks), strict=False))

    @property
    def _sequences(self) -> list[Pass]:
        return self.reference.exact.steps[self.step].sequences

    def _in_bf16(self, part: int) -> list[Activations]:
        return [_expected(trace.steps[self.step].sequences, part) for trace in self.reference.in_bf16]

    def _error(self, found: np.ndarray, ranks: np.ndarray, exact: np.ndarray, rounded: list[np.ndarray]) -> Error:
        if rounded:
            allowed = limits.HIDDEN.bf16 * np.max([_sizes(run - exact) for run in rounded], axis=0)
        else:  # each update adds its rounding to the weights
            allowed = (self.step + 1) * limits.HIDDEN.in_fp32(self.last // 2) * _sizes(exact)
        share = np.nan_to_num(_sizes(found - exact) / np.maximum(allowed, 1e-30), nan=np.inf).max()
        worst = int(np.linalg.norm(found - exact, axis=1).argmax())
        tokens = [(index, at) for index, each in enumerate(self._sequences) for at in range(len(each[0].values) - 1)]
        return Error(float(share), Place(sequence=tokens[worst][0], token=tokens[worst][1], rank=int(ranks[worst])))


def _expected(sequences: Sequence[Pass], part: int) -> Activations:
    """Without each sequence's last token, which predicts nothing. Router replay, for one, leaves it out."""
    gradients = [rows[:-1] for each in sequences if (rows := each[part].gradients) is not None]
    values = np.concatenate([each[part].values[:-1] for each in sequences])
    return Activations(values, np.concatenate(gradients) if gradients else None)


def _found(passes: Sequence[Pass], part: int) -> _Rows:
    held = {rank: each[part] for rank, each in enumerate(passes) if part in each}
    gradients = [np.zeros_like(each.values) if each.gradients is None else each.gradients for each in held.values()]
    ranks = np.repeat(list(held), [len(each.values) for each in held.values()])
    return _Rows(np.concatenate([each.values for each in held.values()]), np.concatenate(gradients), ranks)


def _nearest(wanted: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each wanted row. Padding may hold anything, so a row that is not finite is never near."""
    finite = np.isfinite(rows).all(1)
    usable = np.where(finite[:, None], rows, 0).astype(float)
    squares = np.where(finite, np.square(usable).sum(1), np.inf)
    return (squares - 2 * wanted @ usable.T).argmin(1)


def _sizes(rows: np.ndarray) -> np.ndarray:
    """The rows' root mean square length, which shows a small error in all, and the longest, for a large one in few."""
    squares = np.square(rows, dtype=float).sum(1)
    return np.sqrt([squares.mean(), squares.max()])
