"""verl's `RayPPOTrainer` without Ray: every rank runs its batch preparation, and takes its own share of each call."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch.distributed as dist
from tensordict import TensorDict
from verl.single_controller.base.decorator import _concat_data_proto_or_future, _split_args_kwargs_data_proto
from verl.trainer.ppo.ray_trainer import RayPPOTrainer

from ascend_hil.training.verl_worker import VerlWorker


@dataclass
class WorkerGroup:
    """Splits and joins batches with verl's own functions, and pickles them on the way as Ray does."""

    job: VerlWorker
    own_output: TensorDict | None = None  # of the last call

    def compute_log_prob(self, data: TensorDict) -> TensorDict:
        return self._call(self.job.worker.compute_log_prob, data)

    def compute_ref_log_prob(self, data: TensorDict) -> TensorDict:
        return self._call(self.job.worker.compute_ref_log_prob, data)

    def update_actor(self, data: TensorDict) -> TensorDict:
        return self._call(self.job.worker.update_actor, data)

    def _call(self, method: Callable[[TensorDict], TensorDict | None], data: TensorDict) -> TensorDict:
        engine = self.job.training_worker.engine
        (shares,), _ = _split_args_kwargs_data_proto(engine.get_data_parallel_size(), data)
        self.own_output = method(pickle.loads(pickle.dumps(shares[engine.get_data_parallel_rank()])))
        collected = {engine.get_data_parallel_rank(): self.own_output} if engine.is_mp_src_rank_with_outputs() else {}
        return _concat_data_proto_or_future([output for _, output in sorted(from_all_ranks(collected).items())])


def driver_of(group: WorkerGroup) -> RayPPOTrainer:
    """Its constructor wants data sets and a cluster, which the methods that feed the workers never use."""
    driver = RayPPOTrainer.__new__(RayPPOTrainer)
    driver.config, driver.ref_in_actor = group.job.config, False
    driver.actor_rollout_wg = driver.ref_policy_wg = group
    return driver


def from_all_ranks(mine: dict[int, Any]) -> dict[int, Any]:
    shares: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(shares, mine)
    return {index: values for share in shares for index, values in share.items()}
