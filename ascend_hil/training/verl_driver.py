"""The driver's side of a step: batches in the forms that verl's trainers use, and `RayPPOTrainer` without Ray.

Every rank runs the trainer's preparation of a batch, and takes its own share of each call. Only ranks import this.
"""

import pickle
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from omegaconf import DictConfig
from tensordict import TensorDict
from verl import DataProto
from verl.single_controller.base.decorator import _concat_data_proto_or_future, _split_args_kwargs_data_proto
from verl.trainer.ppo.ray_trainer import RayPPOTrainer
from verl.utils import tensordict_utils as tu
from verl.utils.dataset.dataset_utils import DatasetPadMode, SFTTensorCollator

from ascend_hil.training.batches import Sample
from ascend_hil.training.spec import TrainingSpec

_SPARE = 3  # a job pads to its longest possible prompt and response, which few sequences reach


@dataclass
class WorkerGroup:
    """Splits and joins batches with verl's own functions, and pickles them on the way as Ray does."""

    worker: Any  # verl's worker of this rank
    engine: Any  # verl's engine in that worker
    own_output: TensorDict | None = None  # of the last call

    def compute_log_prob(self, data: TensorDict) -> TensorDict:
        return self._call(self.worker.compute_log_prob, data)

    def compute_ref_log_prob(self, data: TensorDict) -> TensorDict:
        return self._call(self.worker.compute_ref_log_prob, data)

    def update_actor(self, data: TensorDict) -> TensorDict:
        return self._call(self.worker.update_actor, data)

    def _call(self, method: Callable[[TensorDict], TensorDict | None], data: TensorDict) -> TensorDict:
        engine = self.engine
        (shares,), _ = _split_args_kwargs_data_proto(engine.get_data_parallel_size(), data)
        self.own_output = method(pickle.loads(pickle.dumps(shares[engine.get_data_parallel_rank()])))
        collected = {engine.get_data_parallel_rank(): self.own_output} if engine.is_mp_src_rank_with_outputs() else {}
        return _concat_data_proto_or_future([output for _, output in sorted(from_all_ranks(collected).items())])


def driver_of(group: WorkerGroup, config: DictConfig) -> RayPPOTrainer:
    """Its constructor wants data sets and a cluster, which the methods that feed the workers never use."""
    driver = RayPPOTrainer.__new__(RayPPOTrainer)
    driver.config, driver.ref_in_actor = config, False
    driver.actor_rollout_wg = driver.ref_policy_wg = group
    return driver


def from_all_ranks(mine: dict[int, Any]) -> dict[int, Any]:
    shares: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(shares, mine)
    return {index: values for share in shares for index, values in share.items()}


def collated(spec: TrainingSpec, samples: Sequence[Sample]) -> TensorDict:
    """A batch without padding, from verl's own collator. The SFT trainer and the V1 trainer send this form."""
    rows = SFTTensorCollator(DatasetPadMode.NO_PADDING)([_row(spec, sample) for sample in samples])
    whole: dict[str, Any] = {"global_token_num": list(spec.lengths), "global_batch_size": len(spec.lengths)}
    if len(spec.temperatures) > 1:
        rows["temperature"] = torch.tensor([sample.temperature for sample in samples])
    else:
        whole["temperature"] = spec.temperatures[0]
    return tu.get_tensordict(rows, whole)


def padded(spec: TrainingSpec, samples: Sequence[Sample]) -> DataProto:
    """As the agent loop returns a batch to `RayPPOTrainer`: prompts padded on the left, and responses on the right."""
    cut = max(sample.prompt_length for sample in samples) + _SPARE
    width = max(len(sample.counted) for sample in samples) + _SPARE

    def aligned(rows: Iterable[np.ndarray]) -> torch.Tensor:
        margins = [(cut - sample.prompt_length, width - len(sample.counted)) for sample in samples]
        return _stacked(rows, margins)

    tokens = aligned(sample.tokens for sample in samples)
    tensors = {
        "prompts": tokens[:, :cut],
        "responses": tokens[:, cut:],
        "input_ids": tokens,
        "attention_mask": aligned(np.ones_like(sample.tokens) for sample in samples),
        "position_ids": aligned(sample.positions for sample in samples),  # four rows, also for text alone
        "response_mask": right_padded([sample.counted for sample in samples], width),
    }
    if spec.router and spec.router.replayed:
        routes = aligned(sample.routes.T for sample in samples if sample.routes is not None)
        tensors["routed_experts"] = routes.permute(0, 3, 2, 1).contiguous()
    pictures = {"multi_modal_inputs": np.array([_picture(sample) for sample in samples])} if spec.pictures else {}
    whole = {"temperature": spec.temperatures[0], "global_token_num": [len(sample.tokens) for sample in samples]}
    return DataProto.from_dict(tensors, pictures, whole)


def policy_fields(spec: TrainingSpec, sample: Sample, log_probs: np.ndarray) -> dict[str, np.ndarray]:
    """What a trainer adds before the update, given the policy's own log-probs of the response."""
    return {
        "advantages": sample.advantages,
        "old_log_probs": log_probs - sample.log_ratio_to_old,
        "ref_log_prob": log_probs - sample.log_ratio_to_reference,
        **({"rollout_is_weights": sample.importance} if spec.ppo and spec.ppo.weighted else {}),
    }


def right_padded(rows: Sequence[np.ndarray], width: int) -> torch.Tensor:
    return _stacked(rows, [(0, width - len(row)) for row in rows])


def jagged(rows: Iterable[np.ndarray]) -> torch.Tensor:
    return torch.nested.as_nested_tensor([torch.from_numpy(row) for row in rows], layout=torch.jagged)


def _stacked(rows: Iterable[np.ndarray], margins: Sequence[tuple[int, int]]) -> torch.Tensor:
    pairs = zip(rows, margins, strict=True)
    return torch.stack([torch.nn.functional.pad(torch.from_numpy(row), margin) for row, margin in pairs])


def _row(spec: TrainingSpec, sample: Sample) -> dict[str, Any]:
    columns = {
        "input_ids": sample.tokens,
        "position_ids": sample.positions if _needs_every_row(spec) else np.atleast_2d(sample.positions)[0],
        "loss_mask": sample.counted if spec.ppo else np.pad(sample.counted, (sample.prompt_length, 0)),
    }
    row = {name: torch.from_numpy(values) for name, values in columns.items()}
    return row | ({"multi_modal_inputs": _picture(sample)} if spec.pictures else {})


def _needs_every_row(spec: TrainingSpec) -> bool:
    """verl's data sets give a model with vision four rows of positions. Only its Qwen3.5 code also takes one."""
    return spec.pictures or not spec.model.info.has_tensor_table


def _picture(sample: Sample) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(values) for name, values in sample.picture.items()}
