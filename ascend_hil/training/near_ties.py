"""Where two experts score alike to within rounding, either is right. The reference then takes the engine's choice.

It runs where `plain` does, in a process of its own.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from ascend_hil.ranks import Rank
from ascend_hil.training import limits, reference_model
from ascend_hil.training.batches import Sample
from ascend_hil.training.spec import TrainingSpec
from ascend_hil.training.trace import LOG_PROBS, Trace

Choice = tuple[int, int]  # a token, and the number of a top-k call in its forward pass


class _Choices(TorchFunctionMode):
    """Notes each near tie at the end of a top k. At those in `turned`, the runner-up wins."""

    def __init__(self, turned: frozenset[Choice]) -> None:
        super().__init__()
        self.ties: set[Choice] = set()
        self._turned, self._calls = turned, 0

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        found = function(*args, **kwargs or {})
        if function not in (torch.topk, torch.Tensor.topk) or args[0].ndim != 2 or found[0].shape == args[0].shape:
            return found
        scores, count, call = args[0], found[0].shape[1], self._calls
        self._calls += 1
        best, order = scores.detach().topk(count + 1)
        near = best[:, -2] - best[:, -1] <= limits.NEAR_TIE * best[:, -2].abs()
        self.ties |= {(token, call) for token in near.nonzero()[:, 0].tolist()}
        turned = [token for token, its_call in self._turned if its_call == call]
        order[turned, -2] = order[turned, -1]
        return torch.return_types.topk((scores.gather(1, order[:, :count]), order[:, :count]))


def train(rank: Rank, spec: TrainingSpec, package: Path, said: list[np.ndarray]) -> Trace:
    """`said` are the engine's log-probs of each sequence, in the order of the steps."""
    forward, waiting = reference_model._forward, iter(said)

    def following(model: torch.nn.Module, sample: Sample, rounding: reference_model.Rounding) -> Any:
        def attempt(turned: frozenset[Choice]) -> tuple[dict[str, torch.Tensor], set[Choice]]:
            with _Choices(turned) as choices:
                return forward(model, sample, rounding), choices.ties

        return attempt(_best_turns(attempt, next(waiting)))[0]

    vars(reference_model)["_forward"] = following
    return reference_model.train(rank, spec, "fp32", package)


@torch.no_grad()
def _best_turns(attempt: Callable[[frozenset[Choice]], Any], said: np.ndarray) -> frozenset[Choice]:
    """In the order of the tokens, since a choice changes only its own and later ones."""

    def best_from(tie: Choice, turned: frozenset[Choice]) -> tuple[float, frozenset[Choice]]:
        """A token's ties are settled together: with one of two put right, its log-prob can be further off."""
        token, found = tie[0], []
        for each in (turned, turned | {tie}):
            outputs, ties = attempt(each)
            later = min((other for other in ties if other > tie and other[0] == token), default=None)
            error = float(abs(outputs[LOG_PROBS][token] - said[token]))
            found.append(best_from(later, each) if later else (error, each))
        return min(found, key=lambda it: it[0])

    turned, last = frozenset[Choice](), -1
    while tie := min((each for each in attempt(turned)[1] if last < each[0] < len(said)), default=None):
        turned, last = best_from(tie, turned)[1], tie[0]
    return turned
