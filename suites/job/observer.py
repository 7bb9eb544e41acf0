"""verl loads this in each of a job's processes. It registers the light engine, and writes down each step's batch."""

import functools
import importlib
from types import ModuleType
from typing import Any

import torch
from omegaconf import OmegaConf

from ascend_hil.integrity.import_hooks import after_import
from suites.job.record import Row, Start, Step, write

_ENGINE = "suites.job.engine"
_POLL_SECONDS = 0.05


def _observe_v1(module: ModuleType) -> None:
    init, step = module.PPOTrainer.init, module.PPOTrainer.step

    @functools.wraps(init)
    def observed_init(trainer: Any) -> Any:
        _write_start(trainer)
        trainer.replay_buffer.poll_interval = _POLL_SECONDS  # verl sleeps 2 s between looks, and has no option for it
        return init(trainer)

    @functools.wraps(step)
    def observed_step(trainer: Any, *args: Any, **options: Any) -> Any:
        batch = step(trainer, *args, **options)  # every stage's output is still in the queue
        stored = (module.tq.kv_batch_get(keys=[key], partition_id=batch.partition_id) for key in batch.keys)
        write(Step(trainer.global_steps, list(map(_row_of, stored))))
        return batch

    module.PPOTrainer.init, module.PPOTrainer.step = observed_init, observed_step


def _row_of(stored: Any) -> Row:
    values = {name: stored[name][0] for name in stored.keys()}  # noqa: SIM118  (a TensorDict iterates over rows)
    tensors = {name: each.double().numpy() for name, each in values.items() if isinstance(each, torch.Tensor)}
    return tensors | {"uid": str(getattr(values["uid"], "data", values["uid"]))}


def _observe_v0(module: ModuleType) -> None:
    """Recipes such as DAPO's subclass this trainer. It has a padded batch, and no queue."""
    init, update = module.RayPPOTrainer.init_workers, module.RayPPOTrainer._update_actor

    def observed_init(trainer: Any) -> Any:
        _write_start(trainer)
        return init(trainer)

    def observed_update(trainer: Any, batch: Any) -> Any:
        rows = zip(batch.batch, batch.non_tensor_batch["uid"], strict=True)
        write(Step(trainer.global_steps, [_unpadded(row) | {"uid": uid} for row, uid in rows]))
        return update(trainer, batch)

    module.RayPPOTrainer.init_workers, module.RayPPOTrainer._update_actor = observed_init, observed_update


def _unpadded(row: Any) -> Row:
    in_prompt, in_response = row["attention_mask"].bool().split([len(row["prompts"]), len(row["responses"])])
    tensors = {name: values[in_response] for name, values in row.items() if values.shape == in_response.shape}
    return {name: each.double().numpy() for name, each in (tensors | {"prompts": row["prompts"][in_prompt]}).items()}


def _write_start(trainer: Any) -> None:
    config: Any = OmegaConf.to_container(trainer.config, resolve=True)
    write(Start(config))


def _register_replica(module: ModuleType) -> None:
    module.RolloutReplicaRegistry.register("light", lambda: importlib.import_module(_ENGINE).Replica)


def _register_adapter(module: ModuleType) -> None:
    module._ROLLOUT_REGISTRY["light", "async"] = f"{_ENGINE}.Adapter"


after_import("verl.trainer.ppo.v1.trainer_base", _observe_v1)
after_import("verl.trainer.ppo.ray_trainer", _observe_v0)
after_import("verl.workers.rollout.replica", _register_replica)
after_import("verl.workers.rollout.base", _register_adapter)
