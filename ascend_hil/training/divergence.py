"""Finds where a failed training step first leaves the reference, after TTrace (arXiv:2506.09280).

No layer is named unless both sides show every layer. A fault on one rank is named late where others hold the same rows,
as under TP without sequence parallelism.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ascend_hil.evidence import worst_of
from ascend_hil.record.model import Divergence, Phase, Place
from ascend_hil.training import limits
from ascend_hil.training.batches import batch
from ascend_hil.training.hidden_errors import Error, HiddenErrors
from ascend_hil.training.layers import EMBEDDING, VISION, Parts
from ascend_hil.training.reference import Reference
from ascend_hil.training.trace import Trace

SCALING = "scaling or summing of gradients"


@dataclass(frozen=True)
class _Link:
    """A tensor between two parts, with the part that has computed it."""

    part: int
    phase: Phase
    error: Error


class LayerSearch:
    """In one step, which counts from 0. It names nothing unless it sees every part."""

    def __init__(self, traces: Sequence[Trace], reference: Reference, step: int) -> None:
        self._reference, self._step, self._parts = reference, step, Parts(reference.spec.model.info)
        self._hidden = HiddenErrors([trace.steps[step] for trace in traces], reference, step, self._parts.final_norm)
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
            return Divergence(SCALING, Phase.BACKWARD, self._step + 1, worst_of(wrong_gradients))
        for part in reversed(range(VISION, self._parts.head + 2)):
            if part in wrong:
                return self._origin() or self._named(part, Phase.BACKWARD, worst_of(wrong[part]))
            if (error := inputs.get(part)) and self._is_wrong(_Link(part, Phase.BACKWARD, error)):
                return self._origin()
        return None

    def _are_all_wrong(self, parts: set[int]) -> bool:
        trained = set(map(self._parts.owner, self._reference.exact.steps[self._step].gradients))
        return parts >= trained - {VISION, EMBEDDING, self._parts.head, self._parts.head + 1}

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
        name = self._parts.name(VISION if part == EMBEDDING and self._is_in_a_picture(place) else part)
        if (part, phase) == (EMBEDDING, Phase.BACKWARD) and self._parts.info.tied:
            name = "embedding or tied head"
        return Divergence(name, phase, self._step + 1, place)

    def _is_in_a_picture(self, place: Place) -> bool:
        if place.sequence is None or place.token is None:
            return False
        token = batch(self._reference.spec, self._step)[place.sequence].tokens[place.token]
        return token in (self._parts.info.config.get("image_token_id"), self._parts.info.config.get("video_token_id"))
