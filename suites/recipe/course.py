"""What the ranks of a small job do, on verl's workers as the user has configured them. Only ranks import this."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

from omegaconf import DictConfig, OmegaConf
from tensordict import TensorDict
from verl.utils import tensordict_utils as tu
from verl.workers.engine_workers import ActorRolloutRefWorker, TrainingWorker

from suites.fsdp.findings import Export
from suites.recipe.findings import SAVED_STEP, Findings, Order
from suites.training.models import tokenizer_for
from suites.training.recipe import Recipe
from suites.training.verl_job import Job
from suites.training.verl_steps import Reader, Trainer, use_full_fp32


@dataclass(frozen=True)
class Engine:
    """How to look into one."""

    weights: Reader
    gradients: Reader
    export: Callable[[Any, Recipe], Export] | None  # None where `weights` reads the export itself
    prepare: Callable[[Any], None] = lambda engine: None  # before it builds its model


def follow(order: Order, engine: Engine, scratch: Path) -> Findings:
    recipe, config, reference = order.recipe, _with_model(order, scratch), None
    if recipe.precision == "fp32":
        use_full_fp32()
    if order.has_reference_policy:  # first, and in the same process, as in a job
        frozen = replace(recipe, trains=False)
        reference = Trainer(_ppo_job(config, "ref", engine), frozen, engine.weights, engine.gradients).run([0])
    if recipe.ppo:
        trainer = Trainer(_ppo_job(config, "actor", engine), recipe, engine.weights, engine.gradients)
    else:
        trainer = _SftTrainer(_sft_job(config, engine), recipe, engine.weights, engine.gradients)
    found = Findings(trainer.run([SAVED_STEP]), reference)
    if engine.export:
        found.export = engine.export(trainer.worker.engine, recipe)
    if order.checkpoint:
        trainer.worker.save_checkpoint(str(order.checkpoint), global_step=SAVED_STEP + 1)
    found.trace.steps[SAVED_STEP + 1] = trainer.step(SAVED_STEP + 1)
    if order.resumes:
        trainer.worker.load_checkpoint(str(order.checkpoint), del_local_after_load=False)
        found.resumed = trainer.step(SAVED_STEP + 1)
    return found


def _with_model(order: Order, scratch: Path) -> DictConfig:
    config, folder = OmegaConf.create(order.config), order.recipe.model.folder(scratch)
    model = config.actor_rollout_ref.model if order.recipe.ppo else config.model
    model.path, model.tokenizer_path = str(folder), str(tokenizer_for(folder, scratch))
    OmegaConf.set_struct(config, True)
    return config


def _ppo_job(config: DictConfig, role: str, engine: Engine) -> Job:
    worker, reset = ActorRolloutRefWorker(config.actor_rollout_ref, role=role), TrainingWorker.reset

    def prepare_and_reset(inner: TrainingWorker) -> None:
        engine.prepare(inner.engine)
        reset(inner)

    with patch.object(TrainingWorker, "reset", prepare_and_reset):
        worker.init_model()
    return Job(config, worker)


@dataclass(frozen=True)
class _SftWorker:
    actor: TrainingWorker


def _sft_job(config: DictConfig, engine: Engine) -> Job:
    """The SFT trainer's constructor wants a data set, which the methods that build the worker never use."""
    from verl.trainer.sft_trainer import SFTTrainer

    trainer = SFTTrainer.__new__(SFTTrainer)
    trainer.config = config
    trainer._build_config()
    trainer._build_engine()
    engine.prepare(trainer.engine)
    trainer.training_client.reset()
    return Job(config, _SftWorker(trainer.training_client))


class _SftTrainer(Trainer):
    """That trainer tells the engine how to batch with each batch."""

    def inputs(self, number: int) -> TensorDict:
        data, config = super().inputs(number), self.job.config
        names = ("use_dynamic_bsz", "max_token_len_per_gpu", "micro_batch_size_per_gpu", "pad_mode")
        tu.assign_non_tensor(data, use_remove_padding=config.model.use_remove_padding)
        tu.assign_non_tensor(data, **{name: config.data[name] for name in names})
        return data
