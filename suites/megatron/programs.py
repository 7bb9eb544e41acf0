"""The rank programs that only Megatron has. ascend_hil/training/programs.py has those of both engines."""

import contextlib
import dataclasses
from pathlib import Path

import torch
from safetensors import safe_open

from ascend_hil.checks import Rank
from ascend_hil.lab.batches import CallResult, attempt
from ascend_hil.subjects.verl_adapter import megatron as adapter
from ascend_hil.training.exports import ExportedTensor, Snapshot
from ascend_hil.training.megatron_engine import tensors_for_rollout
from ascend_hil.training.programs import save, watch_peak
from ascend_hil.training.setups import ACTOR, MegatronSetup, override
from ascend_hil.training.spec import TrainingSpec
from ascend_hil.training.trace import StepTrace, Tensors, Trace, digests
from ascend_hil.training.verl_steps import start_trainer

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


def describe_engine(rank: Rank, spec: TrainingSpec, setup: MegatronSetup) -> dict[str, object]:
    engine = start_trainer(rank.folder, spec, setup).engine.verl
    parameters = [parameter for chunk in engine.module for parameter in chunk.parameters()]
    classes = {type(module) for chunk in engine.module for module in chunk.modules()}
    return {
        "engine": type(engine).__name__,
        "model": sorted(
            f"{it.__module__}.{it.__name__}" for it in classes if it.__name__.endswith(("Model", "DeltaNet"))
        ),
        "devices": sorted({str(tensor.device) for each in parameters for tensor in (each, each.main_grad)}),
        "gradients_in": sorted({str(each.main_grad.dtype).removeprefix("torch.") for each in parameters}),
        "betas": sorted({tuple(group["betas"]) for group in engine.optimizer.param_groups}),
        "backend": str(torch.distributed.get_backend(adapter.parallel_state.get_data_parallel_group())),
    }


def train_and_merge(rank: Rank, spec: TrainingSpec, setup: MegatronSetup) -> tuple[Trace, Tensors]:
    """For LoRA. It also gives what verl then sends to the rollout engine."""
    trainer = start_trainer(rank.folder, spec, setup)
    return trainer.run(), digests(tensors_for_rollout(trainer.engine.verl))


def peaks_before_the_model(rank: Rank, spec: TrainingSpec, setup: MegatronSetup, lengths: tuple[int, ...]) -> list[int]:
    """For a row of each length, the most bytes that verl takes to prepare a forward pass. The model never runs."""
    trainer, peaks = start_trainer(rank.folder, spec, setup), []
    trainer.engine.verl.module[0].register_forward_pre_hook(_stop_at_the_model)
    for length in lengths:
        trainer.spec = dataclasses.replace(spec, lengths=(length,))
        peak_so_far = watch_peak()
        with contextlib.suppress(_ReachedTheModel):
            trainer.infer(0)
        peaks.append(peak_so_far())
    return peaks


def convert(rank: Rank, spec: TrainingSpec, setup: MegatronSetup) -> list[ExportedTensor]:
    """Load the checkpoint into Megatron, and export it again."""
    engine = start_trainer(rank.folder, spec, setup).engine
    files = [safe_open(file, "pt") for file in Path(engine.verl.model_config.local_path).glob("*.safetensors")]
    holder = {name: file for file in files for name in file.keys()}  # noqa: SIM118  (not a dict)
    tensors = []
    for name, tensor in engine.weights():
        original = holder[name].get_tensor(name) if name in holder else None
        tensors.append(_compared(name, tensor.cpu(), original, _DTYPES[spec.precision]))
    return tensors


def train_and_checkpoint(rank: Rank, spec: TrainingSpec, setup: MegatronSetup, folder: Path) -> Trace:
    """Takes all steps but the last."""
    if setup.engine_options.get("use_dist_checkpointing"):  # such an engine also starts from a distributed checkpoint
        converted = folder.with_name("converted")
        converted.mkdir(exist_ok=True)
        source = start_trainer(rank.folder, dataclasses.replace(spec, trains=False), MegatronSetup(setup.layout))
        adapter.save_converted(source.engine.verl, str(converted))
        setup = _starting_from(setup, str(converted))
    trainer = start_trainer(rank.folder, spec, setup)
    trace = trainer.run(range(spec.steps - 1))
    trainer.worker.save_checkpoint(str(folder), global_step=spec.steps - 1)
    return trace


def resume(rank: Rank, spec: TrainingSpec, setup: MegatronSetup, folder: Path, loads: tuple[str, ...]) -> StepTrace:
    """Takes the last step. An engine that does not load the weights with the rest starts from them."""
    if setup.engine_options.get("use_dist_checkpointing"):
        start = folder.with_name("converted") if "model" in loads else adapter.distributed_weights_in(str(folder))
        setup = _starting_from(setup, str(start))
    trainer = start_trainer(rank.folder, spec, setup, override(f"{ACTOR}.checkpoint.load_contents", loads))
    with torch.no_grad():  # only in fp32 are the optimizer's shards views of the parameters themselves
        trainer.worker.load_checkpoint(str(folder), del_local_after_load=False)
    return trainer.step(spec.steps - 1)


def save_distributed(rank: Rank, spec: TrainingSpec, setup: MegatronSetup, folder: Path) -> Snapshot:
    """With `use_dist_checkpointing`, an engine would also need a distributed checkpoint to start from."""
    trainer = start_trainer(rank.folder, spec, setup)
    trainer.engine.verl.checkpoint_mananager.use_dist_checkpointing = True
    return save(trainer, folder)


def sum_in_float64(rank: Rank, spec: TrainingSpec, setup: MegatronSetup) -> CallResult:
    """Each rank adds 1."""
    start_trainer(rank.folder, spec, setup)
    total = torch.ones(1, dtype=torch.float64, device="npu")
    return attempt(lambda: torch.distributed.all_reduce(total) or total.item())


class _ReachedTheModel(Exception):
    """The model's own share of memory depends on its kernels."""


def _stop_at_the_model(*_: object) -> None:
    raise _ReachedTheModel


def _starting_from(setup: MegatronSetup, weights: str) -> MegatronSetup:
    return dataclasses.replace(setup, engine_options=setup.engine_options | {"dist_checkpointing_path": weights})


def _compared(name: str, tensor: torch.Tensor, original: torch.Tensor | None, dtype: torch.dtype) -> ExportedTensor:
    if original is None or original.shape != tensor.shape:
        return ExportedTensor(name, tuple(tensor.shape))
    found, expected = tensor.float().contiguous(), original.to(dtype).float()
    changed = found.view(torch.int32) != expected.view(torch.int32)
    change = (found - expected).abs() / expected.abs().clamp(min=1)
    return ExportedTensor(name, tuple(tensor.shape), int(changed.sum()), change.max().item())
