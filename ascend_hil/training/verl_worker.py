"""verl's worker, built from Hydra overrides as in a job. Only ranks import this."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

from omegaconf import DictConfig
from verl.utils.config import validate_config
from verl.workers.engine_workers import ActorRolloutRefWorker, TrainingWorker

from ascend_hil.models.tiny import tokenizer_for
from ascend_hil.subjects.verl_adapter.training import composed
from ascend_hil.training.setups import MODEL, override
from ascend_hil.training.spec import TrainingSpec


@dataclass(frozen=True)
class VerlWorker:
    config: DictConfig  # the whole of it, as `main_ppo` gets it
    worker: ActorRolloutRefWorker  # with an actor or a reference policy, and no rollout

    @property
    def training_worker(self) -> TrainingWorker:
        return self.worker.actor or self.worker.ref


def start_job(
    scratch: Path, spec: TrainingSpec, overrides: Sequence[str], prepare: Callable[[Any], None]
) -> VerlWorker:
    """`prepare` gets the engine before it builds its model. verl joins the process group that the environment names."""
    folder = spec.model.folder(scratch)
    paths = {"path": folder, "tokenizer_path": tokenizer_for(folder, scratch)}
    config = composed([*overrides, *(override(f"{MODEL}.{key}", str(path)) for key, path in paths.items())])
    validate_config(config, use_reference_policy=not spec.trains, use_critic=False)
    worker = ActorRolloutRefWorker(config.actor_rollout_ref, role="actor" if spec.trains else "ref")
    reset = TrainingWorker.reset

    def prepare_and_reset(inner: TrainingWorker) -> None:
        prepare(inner.engine)
        reset(inner)

    with patch.object(TrainingWorker, "reset", prepare_and_reset):
        worker.init_model()
    return VerlWorker(config, worker)
