"""The reference with one deliberate change. Each variant patches a process of its own.

- With the exact error of a known defect, so that a check can tell that error from any other.
- With the engine's choice where two experts score alike to within rounding, since either is right.
"""

import copy
import functools
import itertools
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from ascend_hil.ranks import Rank
from ascend_hil.training import limits, reference_model
from ascend_hil.training.batches import Sample, batch
from ascend_hil.training.spec import TrainingSpec
from ascend_hil.training.trace import LOG_PROBS, Tensors, Trace

Choice = tuple[int, int]  # a token, and the number of a top-k call in its forward pass
Forward = Callable[..., torch.Tensor]


def train_with_error(rank: Rank, spec: TrainingSpec, package: Path, error: str) -> Trace:
    _ERRORS[error](spec)
    return reference_model.train(rank, spec, "fp32", package)


def train_critic(rank: Rank, spec: TrainingSpec, head: Tensors, error: str) -> Trace:
    if error:
        _ERRORS[error](spec)
    return reference_model.train_critic(rank, spec, head)


def train_following_ties(rank: Rank, spec: TrainingSpec, package: Path, log_probs: list[np.ndarray]) -> Trace:
    """`log_probs` has the engine's values for each sequence, in the order of the steps."""
    forward, waiting = reference_model._forward, iter(log_probs)

    def following(model: torch.nn.Module, sample: Sample, rounding: reference_model.Rounding) -> Any:
        def attempt(swapped: frozenset[Choice]) -> tuple[dict[str, torch.Tensor], set[Choice]]:
            with _Choices(swapped) as choices:
                return forward(model, sample, rounding), choices.ties

        return attempt(_best_swaps(attempt, next(waiting)))[0]

    vars(reference_model)["_forward"] = following
    return reference_model.train(rank, spec, "fp32", package)


def _carry_state_between_sequences(spec: TrainingSpec) -> None:
    """Each linear-attention layer starts a sequence with the state in which it ended the last one."""
    from transformers.models.qwen3_5 import modeling_qwen3_5
    from transformers.models.qwen3_5_moe import modeling_qwen3_5_moe

    states = deque([None] * spec.model.info.layer_types.count("linear_attention"))
    kernel = modeling_qwen3_5.torch_chunk_gated_delta_rule

    def carrying(*inputs: Any, **options: Any) -> tuple[torch.Tensor, None]:
        output, state = kernel(*inputs, **options | {"initial_state": states.popleft(), "output_final_state": True})
        states.append(state)
        return output, None

    for modeling in (modeling_qwen3_5, modeling_qwen3_5_moe):
        vars(modeling)["torch_chunk_gated_delta_rule"] = carrying


def _join_sequences(spec: TrainingSpec) -> None:
    """Linear attention runs on one row that has all the sequences so far."""
    earlier: dict[Forward, list[torch.Tensor]] = defaultdict(list)  # for each layer

    def joined(forward: Forward, hidden_states: torch.Tensor, **_: Any) -> torch.Tensor:
        row = torch.cat([*earlier[forward], hidden_states], dim=1)
        earlier[forward].append(hidden_states.detach())
        return forward(row)[:, -hidden_states.shape[1] :]

    _wrap_linear_attention(joined)


def _halve_sequences(spec: TrainingSpec) -> None:
    """Linear attention runs on each half of a sequence alone."""

    def halved(forward: Forward, hidden_states: torch.Tensor, **_: Any) -> torch.Tensor:
        return torch.cat([forward(half) for half in hidden_states.chunk(2, dim=1)], dim=1)

    _wrap_linear_attention(halved)


def _wrap_linear_attention(wrapper: Forward) -> None:
    def wrap(model: torch.nn.Module) -> None:
        for name, layer in model.named_modules():
            if name.endswith(".linear_attn"):
                layer.forward = functools.partial(wrapper, layer.forward)

    _after_loading(wrap)


def _keep_the_root_weights(spec: TrainingSpec) -> None:
    """An update changes only the decoder's layers."""
    update = reference_model._update

    def updating(spec: TrainingSpec, number: int, optimizer: Any, trained: reference_model.Weights, step: Any) -> None:
        older = {name: weight.detach().clone() for name, weight in trained.items() if ".layers." not in name}
        update(spec, number, optimizer, trained, step)
        for name, weight in older.items():
            trained[name].data = weight

    vars(reference_model)["_update"] = updating


def _after_loading(change: Callable[[Any], object]) -> None:
    load = reference_model._load

    def loading(spec: TrainingSpec, scratch: Path) -> torch.nn.Module:
        change(model := load(spec, scratch))
        return model

    vars(reference_model)["_load"] = loading


def _use_tanh_in_the_merger(spec: TrainingSpec) -> None:
    """The patch merger is Qwen3.5's only `nn.GELU`."""
    torch.nn.GELU.forward = lambda self, input: torch.nn.functional.gelu(input, approximate="tanh")  # type: ignore[method-assign]


def _keep_each_ranks_head_gradient(spec: TrainingSpec) -> None:
    """On two ranks, each half of the head's rows gets only its own rank's sequences, and is not divided by two."""
    ranks = itertools.cycle(np.repeat([0, 1], len(spec.lengths) // 2).tolist())

    def of_own_rank(gradient: torch.Tensor) -> torch.Tensor:
        doubled = 2 * gradient
        doubled.chunk(2)[1 - next(ranks)].zero_()
        return doubled

    _after_loading(lambda model: model.lm_head.weight.register_hook(of_own_rank))


def _use_yarn(model: Any) -> None:
    """With the defaults of Megatron's config for latent attention."""
    config = copy.deepcopy(model.config)
    config.rope_parameters |= {"rope_type": "yarn", "factor": 40.0, "original_max_position_embeddings": 4096}
    model.model.rotary_emb = type(model.model.rotary_emb)(config)


def _double_shared_experts(model: torch.nn.Module) -> None:
    for name, layer in model.named_modules():
        if name.endswith(".shared_experts"):
            layer.register_forward_hook(lambda _layer, _inputs, output: 2 * output)


def _show_padding_to_the_router(spec: TrainingSpec) -> None:
    """Each sequence is as long as the longest. The SFT loss skips the added tokens, and the router's losses do not."""

    def padded(sample: Sample) -> Sample:
        margin = 0, max(spec.lengths) - len(sample.tokens)
        tokens, counted = np.pad(sample.tokens, margin), np.pad(sample.counted, margin)
        return replace(sample, tokens=tokens, counted=counted, positions=np.tile(np.arange(len(tokens)), (4, 1)))

    vars(reference_model)["batch"] = lambda spec, step: [padded(sample) for sample in batch(spec, step)]


def _cut_positions_short(spec: TrainingSpec) -> None:
    """The n-th sequence of a micro-batch gets the n-th four rotary positions, and zeros after them."""

    def cut(number: int, sample: Sample) -> Sample:
        rotary = np.pad(sample.positions[1:, 4 * number : 4 * number + 4], [(0, 0), (0, len(sample.tokens) - 4)])
        return replace(sample, positions=np.concatenate([sample.positions[:1], rotary]))

    vars(reference_model)["batch"] = lambda spec, step: [cut(*each) for each in enumerate(batch(spec, step))]


_ERRORS: dict[str, Callable[[TrainingSpec], None]] = {
    "carried-state": _carry_state_between_sequences,
    "joined-sequences": _join_sequences,
    "halved-sequences": _halve_sequences,
    "stale-root": _keep_the_root_weights,
    "no-window": lambda _: _after_loading(lambda model: model.config.update({"sliding_window": None})),
    "sdpa": lambda _: _after_loading(lambda model: model.set_attn_implementation("sdpa")),
    "tanh-merger": _use_tanh_in_the_merger,
    "cut-positions": _cut_positions_short,
    "routed-padding": _show_padding_to_the_router,
    "own-head-gradient": _keep_each_ranks_head_gradient,
    "yarn": lambda _: _after_loading(_use_yarn),
    "doubled-shared-experts": lambda _: _after_loading(_double_shared_experts),
}


class _Choices(TorchFunctionMode):
    """Notes each near tie at the end of a top k. At those in `swapped`, the runner-up wins."""

    def __init__(self, swapped: frozenset[Choice]) -> None:
        super().__init__()
        self.ties: set[Choice] = set()
        self._swapped, self._calls = swapped, 0

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        found = function(*args, **kwargs or {})
        if function not in (torch.topk, torch.Tensor.topk) or args[0].ndim != 2 or found[0].shape == args[0].shape:
            return found
        scores, count, call = args[0], found[0].shape[1], self._calls
        self._calls += 1
        best, order = scores.detach().topk(count + 1)
        near = best[:, -2] - best[:, -1] <= limits.NEAR_TIE * best[:, -2].abs()
        self.ties |= {(token, call) for token in near.nonzero()[:, 0].tolist()}
        swapped = [token for token, its_call in self._swapped if its_call == call]
        order[swapped, -2] = order[swapped, -1]
        return torch.return_types.topk((scores.gather(1, order[:, :count]), order[:, :count]))


@torch.no_grad()
def _best_swaps(attempt: Callable[[frozenset[Choice]], Any], log_probs: np.ndarray) -> frozenset[Choice]:
    """Settles the ties in the order of the tokens, since a choice changes only its own and later ones."""

    def best_from(tie: Choice, swapped: frozenset[Choice]) -> tuple[float, frozenset[Choice]]:
        """A token's ties are settled together: with one of two put right, its log-prob can be further off."""
        token, found = tie[0], []
        for each in (swapped, swapped | {tie}):
            outputs, ties = attempt(each)
            later = min((other for other in ties if other > tie and other[0] == token), default=None)
            error = float(abs(outputs[LOG_PROBS][token] - log_probs[token]))
            found.append(best_from(later, each) if later else (error, each))
        return min(found, key=lambda it: it[0])

    swapped, last = frozenset[Choice](), -1
    while tie := min((each for each in attempt(swapped)[1] if last < each[0] < len(log_probs)), default=None):
        swapped, last = best_from(tie, swapped)[1], tie[0]
    return swapped
