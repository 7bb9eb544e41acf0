"""Finds the layer at which a failed training step first leaves the reference, after TTrace (arXiv:2506.09280).

No layer is named unless both sides show every layer. A fault on one rank is named late where others hold the same rows,
as under TP without sequence parallelism.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ascend_hil.evidence import worst_of
from ascend_hil.models.info import ModelInfo
from ascend_hil.record.model import Divergence, Phase, Place
from ascend_hil.training import limits
from ascend_hil.training.batches import batch
from ascend_hil.training.reference import Reference
from ascend_hil.training.trace import Activations, Pass, StepTrace, Trace

_VISION, _EMBEDDING = -1, 0  # then two for each decoder layer, the final norm, the head and the MTP head
_IN_A_LAYER = re.compile(r"model\.layers\.(\d+)\.(\w+)")
_SCALING = "scaling or summing of gradients"
_VALUES_FIRST = 10  # in pairing, gradients decide only between rows of equal values, such as one token's embeddings


@dataclass(frozen=True)
class Parts:
    """The parts of a model that a failure can name, numbered in forward order.

    A part of a decoder layer includes the norm before it, and the residual sum after it.
    """

    info: ModelInfo

    @property
    def final_norm(self) -> int:
        return 2 * self.info.layers + 1

    @property
    def head(self) -> int:
        return self.final_norm + 1

    def name(self, part: int) -> str:
        names = ["vision tower", "embedding"]
        for index, kind in enumerate(self.info.layer_types):
            names.append(f"layer {index} {'linear attention' if kind == 'linear_attention' else 'attention'}")
            has_experts = self.info.experts and index >= self.info.dense_layers
            names.append(f"layer {index} {'experts' if has_experts else 'MLP'}")
        return [*names, "final norm", "head or loss", "MTP head"][part - _VISION]

    def owner(self, tensor: str) -> int:
        """The part that holds a weight, by the weight's transformers name."""
        if layer := _IN_A_LAYER.search(tensor):
            return 2 * int(layer[1]) + (2 if layer[2] in ("post_attention_layernorm", "mlp") else 1)
        starts = {
            "model.visual.": _VISION,
            "model.language_model.embed_tokens.": _EMBEDDING,
            "model.embed_tokens.": _EMBEDDING,
            "model.language_model.norm.": self.final_norm,
            "model.norm.": self.final_norm,
            "mtp.": self.head + 1,
        }
        return next((part for start, part in starts.items() if tensor.startswith(start)), self.head)


@dataclass(frozen=True)
class _LayerError:
    share: float  # of the limit
    place: Place


@dataclass(frozen=True)
class _Link:
    """A tensor between two parts, with the part that has computed it."""

    part: int
    phase: Phase
    error: _LayerError


class LayerSearch:
    """Searches one step, which counts from 0. It names nothing unless it sees every part."""

    def __init__(self, traces: Sequence[Trace], reference: Reference, step: int) -> None:
        self._reference, self._step, self._parts = reference, step, Parts(reference.spec.model.info)
        self._hidden = _HiddenErrors([trace.steps[step] for trace in traces], reference, step, self._parts.final_norm)
        self._links: list[_Link] = []  # those passed so far, in the order of computing
        self._noise = limits.HIDDEN_NOISE.bf16 if reference.rounded else limits.HIDDEN_NOISE.fp32

    def for_outputs(self, worst: Place) -> Divergence | None:
        """Where log-probs, values or the loss are wrong."""
        if not self._hidden.complete:
            return None
        return self._forward() or self._origin() or self._named(self._parts.head, Phase.FORWARD, worst)

    def for_update(self, wrong_gradients: Mapping[Place, float], worst: Place) -> Divergence | None:
        """Where gradients, their norm, the learning rate or the new weights are wrong."""
        if not self._hidden.complete:
            return None
        found = self._forward() or (self._backward(wrong_gradients) if wrong_gradients else None)
        return found or Divergence("optimizer", Phase.UPDATE, self._step + 1, worst)

    def _forward(self) -> Divergence | None:
        for part in range(self._parts.head):
            if self._is_wrong(_Link(part, Phase.FORWARD, self._hidden.of_output(part))):
                return self._origin()
        return None

    def _backward(self, wrong_gradients: Mapping[Place, float]) -> Divergence | None:
        """A part computes the gradients of its weights, and that of its input."""
        wrong: dict[int, dict[Place, float]] = defaultdict(dict)
        for place, distance in wrong_gradients.items():
            wrong[self._parts.owner(place.tensor or "")][place] = distance
        inputs = {part + 1: self._hidden.of_gradient(part) for part in range(self._parts.head)}
        if self._are_all_wrong(set(wrong)) and all(error.share <= 1 for error in inputs.values() if error):
            return Divergence(_SCALING, Phase.BACKWARD, self._step + 1, worst_of(wrong_gradients))
        for part in reversed(range(_VISION, self._parts.head + 2)):
            if part in wrong:
                return self._origin() or self._named(part, Phase.BACKWARD, worst_of(wrong[part]))
            if (error := inputs.get(part)) and self._is_wrong(_Link(part, Phase.BACKWARD, error)):
                return self._origin()
        return None

    def _are_all_wrong(self, parts: set[int]) -> bool:
        trained = set(map(self._parts.owner, self._reference.exact.steps[self._step].gradients))
        return parts >= trained - {_VISION, _EMBEDDING, self._parts.head, self._parts.head + 1}

    def _is_wrong(self, link: _Link) -> bool:
        self._links.append(link)
        return link.error.share > 1

    def _origin(self) -> Divergence | None:
        """A small error may pass the limit only some parts later. It began where it rose above rounding."""
        first = None
        for link in reversed(self._links):
            if link.error.share <= self._noise:
                break
            first = link
        return self._named(first.part, first.phase, first.error.place) if first else None

    def _named(self, part: int, phase: Phase, place: Place) -> Divergence:
        name = self._parts.name(_VISION if part == _EMBEDDING and self._is_in_a_picture(place) else part)
        if (part, phase) == (_EMBEDDING, Phase.BACKWARD) and self._parts.info.tied:
            name = "embedding or tied head"
        return Divergence(name, phase, self._step + 1, place)

    def _is_in_a_picture(self, place: Place) -> bool:
        if place.sequence is None or place.token is None:
            return False
        token = batch(self._reference.spec, self._step)[place.sequence].tokens[place.token]
        return token in (self._parts.info.config.get("image_token_id"), self._parts.info.config.get("video_token_id"))


@dataclass(frozen=True)
class _Rows:
    values: np.ndarray
    gradients: np.ndarray  # zero where none arrived
    ranks: np.ndarray


@dataclass(frozen=True)
class _HiddenErrors:
    """How far one step's hidden states and their gradients are from the reference's, after each part.

    Engines pad, pack, reorder and cut their tokens, and that code is under test too. So no layout is assumed: each
    token of the reference is paired with the nearest row on any rank. That can only understate an error.
    """

    ranks: Sequence[StepTrace]
    reference: Reference
    step: int
    last: int  # the final norm

    @property
    def complete(self) -> bool:
        """Whether both sides show every part, in every pass."""
        shown = [{part for each in passes for part in each} for passes in self._passes]
        return bool(shown and self._sequences) and all(parts == set(range(self.last + 1)) for parts in shown)

    def of_output(self, part: int) -> _LayerError:
        """The error in the worse of two passes: the one for log-probs, and the one that trains."""
        exact, errors = _expected(self._sequences, part).values, []
        for passes in self._passes:
            found = _found(passes, part)
            nearest = _nearest(exact, found.values)
            rounded = [each.values for each in self._in_bf16(part)]
            errors.append(self._error(found.values[nearest], found.ranks[nearest], exact, rounded))
        return max(errors, key=lambda error: error.share)

    def of_gradient(self, part: int) -> _LayerError | None:
        """The error in the gradient of the part's output. None if nothing before it trains."""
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
        """Each pass, with every rank's share of it."""
        return list(zip(*(rank.passes for rank in self.ranks), strict=False))

    @property
    def _sequences(self) -> list[Pass]:
        return self.reference.exact.steps[self.step].sequences

    def _in_bf16(self, part: int) -> list[Activations]:
        return [_expected(trace.steps[self.step].sequences, part) for trace in self.reference.in_bf16]

    def _error(self, found: np.ndarray, ranks: np.ndarray, exact: np.ndarray, rounded: list[np.ndarray]) -> _LayerError:
        if rounded:
            allowed = limits.HIDDEN.bf16 * np.max([_sizes(run - exact) for run in rounded], axis=0)
        else:  # each update adds its rounding to the weights
            allowed = (self.step + 1) * limits.HIDDEN.in_fp32(self.last // 2) * _sizes(exact)
        share = np.nan_to_num(_sizes(found - exact) / np.maximum(allowed, 1e-30), nan=np.inf).max()
        worst = int(np.linalg.norm(found - exact, axis=1).argmax())
        tokens = [(index, at) for index, each in enumerate(self._sequences) for at in range(len(each[0].values) - 1)]
        return _LayerError(
            float(share), Place(sequence=tokens[worst][0], token=tokens[worst][1], rank=int(ranks[worst]))
        )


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
    """The index of the row nearest to each wanted one. Padding may not be finite, and is then never near."""
    finite = np.isfinite(rows).all(1)
    usable = np.where(finite[:, None], rows, 0).astype(float)
    squares = np.where(finite, np.square(usable).sum(1), np.inf)
    return (squares - 2 * wanted @ usable.T).argmin(1)


def _sizes(rows: np.ndarray) -> np.ndarray:
    """The rows' root mean square length, which shows a small error in all, and the longest, for a large one in few."""
    squares = np.square(rows, dtype=float).sum(1)
    return np.sqrt([squares.mean(), squares.max()])
