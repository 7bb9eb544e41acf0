"""Rank programs for slime, which packs the batch and computes. We supply the model and Megatron's sums over ranks."""

import functools
import importlib
import os
import re
from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.nn

from ascend_hil.algorithm.rollouts import Rollouts
from ascend_hil.checks import Rank
from ascend_hil.subjects import slime
from suites.algorithm import slime_cases
from suites.algorithm.slime_cases import Responses, SlimeLayout

_AXES = {"data": [0], "context": [1], "tensor_model": [2], "data_and_context": [0, 1], "world": [0, 1, 2]}
_GETTER = re.compile(r"get_(data|context|tensor_model)_parallel_(?:world_)?(size|rank|group)")


class _Mpu:
    """Takes the place of Megatron's `mpu`, for a pipeline of one stage."""

    def arrange(self, layout: SlimeLayout) -> None:
        grid = np.arange(layout.ranks).reshape(layout.dp, layout.cp, layout.tp)
        self._groups = {}
        for name, axes in _AXES.items():
            size = np.prod([grid.shape[axis] for axis in axes])
            members = np.moveaxis(grid, axes, range(-len(axes), 0)).reshape(-1, size)
            self._groups[name], _ = dist.new_subgroups_by_enumeration(members.tolist())

    def group(self, axis: str) -> Any:
        return self._groups[axis]

    def size(self, axis: str) -> int:
        return int(self.group(axis).size())

    def rank(self, axis: str) -> int:
        return int(self.group(axis).rank())

    def is_pipeline_last_stage(self) -> bool:
        return True

    def __getattr__(self, name: str) -> Any:
        if not (getter := _GETTER.fullmatch(name)):
            raise AttributeError(f"mpu.{name} is not modelled")
        return functools.partial(self._answer, getter[1], getter[2])

    def _answer(self, axis: str, what: str, with_context_parallel: bool = False) -> Any:
        return getattr(self, what)("data_and_context" if with_context_parallel else axis)


mpu = _Mpu()


slime.load(mpu, lambda *_: 0)
cp_utils, data, slime_loss = (
    importlib.import_module(f"slime.backends.megatron_utils.{name}") for name in ("cp_utils", "data", "loss")
)

_Result = tuple[Namespace, dict[str, np.ndarray]]
_MICRO_BATCHES = (slice(0, 1), slice(1, 4), slice(4, None))
_PAD_MULTIPLE = 8


def advantages(rank: Rank, layout: SlimeLayout, flags: Mapping[str, str], short: bool = False) -> dict[str, _Result]:
    _start(rank, layout)
    batch = slime_cases.responses(short)
    return {name: _advantages(_arguments(rank, layout, each), batch) for name, each in flags.items()}


def losses(rank: Rank, layout: SlimeLayout, flags: Mapping[str, str]) -> dict[str, _Result]:
    _start(rank, layout)
    return {name: _loss(_arguments(rank, layout, each)) for name, each in flags.items()}


def _start(rank: Rank, layout: SlimeLayout) -> None:
    slime.use_npu()
    dist.init_process_group("hccl", os.environ["DIST_INIT_METHOD"], rank=rank.index, world_size=rank.count)
    mpu.arrange(layout)


def _arguments(rank: Rank, layout: SlimeLayout, flags: str) -> Namespace:
    args = slime.validated([f"--ref-load={rank.folder}", *flags.split()])
    args.allgather_cp = layout.allgather_cp
    return args


def _advantages(args: Namespace, batch: Responses) -> _Result:
    rows = _own_rows(batch)
    given = {"log_probs": batch.old, "ref_log_probs": batch.reference, "teacher_log_probs": batch.teacher}
    shares = _shares(batch, given | {"values": batch.values}) | {"rewards": batch.rewards[rows].tolist()}
    slime_loss.compute_advantages_and_returns(args, shares)
    numbers = np.arange(batch.counted.size).reshape(batch.counted.shape)
    places = torch.cat(_shares(batch, {"places": numbers})["places"]).long()
    found = {}
    for name in ("advantages", "returns"):
        whole = torch.zeros(numbers.size, device="npu").index_copy(0, places, torch.cat(shares[name]))
        found[name] = _summed(whole, "data_and_context").reshape(numbers.shape) * batch.counted
    return args, found


def _loss(args: Namespace) -> _Result:
    if args.use_critic:
        args.loss_type = "value_loss"  # as slime's critic sets it
    policy = slime_cases.policy(args.rollout_temperature)
    shares = _inputs_of_the_loss(policy)
    table = torch.tensor(policy.table, dtype=torch.float32, device="npu", requires_grad=True)
    columns = table.chunk(mpu.size("tensor_model"), 1)[mpu.rank("tensor_model")]
    head = table[:, :1] if args.use_critic else columns
    rows = list(range(len(shares["tokens"])))
    micro_batches = data.DataIterator(shares, [rows[each] for each in _MICRO_BATCHES])
    total, tokens = torch.zeros((), device="npu"), torch.zeros((), device="npu")
    for _ in _MICRO_BATCHES:
        batch = data.get_batch(micro_batches, list(shares), _PAD_MULTIPLE, args.allgather_cp)
        logits = head[batch["tokens"]]
        loss, count, _ = slime_loss.loss_function(args, batch, len(_MICRO_BATCHES), len(policy.tokens), logits)
        loss.backward()
        total, tokens = total + loss.detach(), tokens + count
    # Megatron divides by all ranks' tokens, or else by the micro-batches and by the ranks that share the batch.
    divisor = _summed(tokens, "data_and_context")
    assert table.grad is not None
    gradient = _summed(table.grad, "data_and_context" if args.use_critic else "world")
    return args, {"loss": _summed(total, "data_and_context") / divisor, "gradient": gradient / divisor}


def _inputs_of_the_loss(policy: slime_cases.TablePolicy) -> dict[str, Any]:
    batch, rows = policy.batch, _own_rows(policy.batch)
    by_token = {
        "log_probs": batch.old,
        "ref_log_probs": batch.reference,
        "rollout_log_probs": batch.rollout,
        "advantages": np.broadcast_to(batch.advantages[:, :1], batch.old.shape),
        "values": batch.old_values,
        "returns": batch.returns,
    }
    nuclei = [policy.nucleus[policy.places(row)[0]] for row in rows]
    return _shares(batch, by_token) | {
        "tokens": [torch.tensor(policy.tokens[row], device="npu") for row in rows],
        "rollout_mask_sums": _on_device(batch.counted[rows].sum(1)),
        "rollout_top_p_token_ids": [each.nonzero()[1].tolist() for each in nuclei],
        "rollout_top_p_token_offsets": [[0, *each.sum(1).cumsum().tolist()] for each in nuclei],
    }


def _own_rows(batch: Responses | Rollouts) -> Sequence[int]:
    return range(mpu.rank("data"), len(batch.lengths), mpu.size("data"))


def _shares(batch: Responses | Rollouts, by_token: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """This rank's responses, and of their tokens those that slime gives it."""
    sizes = {
        row: (int(batch.prompt_lengths[row] + batch.lengths[row]), int(batch.lengths[row])) for row in _own_rows(batch)
    }

    def share(values: np.ndarray) -> list[torch.Tensor]:
        return [
            cp_utils.slice_log_prob_with_cp(_on_device(values[row, :length]), total, length)
            for row, (total, length) in sizes.items()
        ]

    return {name: share(values) for name, values in by_token.items()} | {
        "total_lengths": [total for total, _ in sizes.values()],
        "response_lengths": [length for _, length in sizes.values()],
        "loss_masks": [_on_device(batch.counted[row, :length]).int() for row, (_, length) in sizes.items()],
    }


def _on_device(values: np.ndarray) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.float32).to("npu")


def _summed(values: torch.Tensor, axis: str) -> np.ndarray:
    values = values.detach().clone()
    dist.all_reduce(values, group=mpu.group(axis))
    summed: np.ndarray = values.cpu().numpy()
    return summed
