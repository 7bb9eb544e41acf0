"""The rank programs of the Megatron checks."""

import dataclasses
from pathlib import Path

import torch
from safetensors import safe_open

from ascend_hil.ranks import Rank
from ascend_hil.subjects.verl_adapter.megatron import parallel_state, refusals_as_not_applicable, save_converted
from suites.megatron import shards
from suites.megatron.conversion import Returned
from suites.megatron.setups import Setup
from suites.megatron.worker import start_trainer
from suites.training.recipe import Recipe
from suites.training.trace import Trace

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


def describe_engine(rank: Rank, recipe: Recipe, setup: Setup) -> dict[str, object]:
    engine = start_trainer(rank.folder, recipe, setup).worker.engine
    parameters = [parameter for chunk in engine.module for parameter in chunk.parameters()]
    return {
        "engine": type(engine).__name__,
        "devices": sorted({str(tensor.device) for each in parameters for tensor in (each, each.main_grad)}),
        "betas": sorted({tuple(group["betas"]) for group in engine.optimizer.param_groups}),
        "backend": str(torch.distributed.get_backend(parallel_state.get_data_parallel_group())),
    }


def train(rank: Rank, recipe: Recipe, setup: Setup) -> Trace:
    with refusals_as_not_applicable():
        return _labelled(start_trainer(rank.folder, recipe, setup).run(), recipe)


def convert(rank: Rank, recipe: Recipe, setup: Setup) -> list[Returned]:
    """Load the checkpoint into Megatron, and export it again."""
    engine = start_trainer(rank.folder, recipe, setup).worker.engine
    files = [safe_open(file, "pt") for file in Path(engine.model_config.local_path).glob("*.safetensors")]
    holder = {name: file for file in files for name in file.keys()}  # noqa: SIM118  (not a dict)
    returned = []
    for name, tensor in shards.weights(engine):
        original = holder[name].get_tensor(name) if name in holder else None
        returned.append(_beside(name, tensor.cpu(), original, _DTYPES[recipe.precision]))
    return returned


def train_and_save(rank: Rank, recipe: Recipe, setup: Setup, folder: Path, contents: tuple[str, ...]) -> None:
    """All steps but the last."""
    if converted := setup.engine_options.get("dist_checkpointing_path"):
        Path(converted).mkdir(exist_ok=True)
        source = start_trainer(rank.folder, dataclasses.replace(recipe, trains=False), Setup(setup.layout))
        save_converted(source.worker.engine, converted)
    trainer = start_trainer(rank.folder, recipe, setup, contents)
    trainer.run(range(recipe.steps - 1))
    trainer.worker.save_checkpoint(str(folder), global_step=recipe.steps - 1)


def resume(rank: Rank, recipe: Recipe, setup: Setup, folder: Path, contents: tuple[str, ...]) -> Trace:
    """The last step."""
    trainer = start_trainer(rank.folder, recipe, setup, contents)
    trace = trainer.run(steps=())
    trainer.worker.load_checkpoint(str(folder), del_local_after_load=False)
    trace.steps[recipe.steps - 1] = trainer.step(recipe.steps - 1)
    return _labelled(trace, recipe)


def _labelled(trace: Trace, recipe: Recipe) -> Trace:
    """In bf16, Megatron exports the rounded weights and not the optimizer's fp32 copies."""
    return dataclasses.replace(trace, weights_in=recipe.precision)


def _beside(name: str, tensor: torch.Tensor, original: torch.Tensor | None, dtype: torch.dtype) -> Returned:
    if original is None or original.shape != tensor.shape:
        return Returned(name, tuple(tensor.shape))
    found, expected = tensor.float().contiguous(), original.to(dtype).float()
    changed = found.view(torch.int32) != expected.view(torch.int32)
    change = (found - expected).abs() / expected.abs().clamp(min=1)
    return Returned(name, tuple(tensor.shape), int(changed.sum()), change.max().item())
