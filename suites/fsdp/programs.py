"""The rank programs of the FSDP checks."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from verl.utils import tensordict_utils as tu
from verl.utils.experimental.torch_functional import FusedLinearForPPO

from ascend_hil.checks import Rank
from ascend_hil.training import memory
from ascend_hil.training.fsdp.setups import FsdpSetup
from ascend_hil.training.fsdp.worker import start_trainer
from ascend_hil.training.spec import TrainingSpec
from ascend_hil.training.trace import Trace
from ascend_hil.training.verl_steps import use_full_fp32
from suites.fsdp import exports
from suites.fsdp.conduct import first_linear_layer, watch_one_step
from suites.fsdp.findings import CheckpointRun, EngineObservations, Export


def train(rank: Rank, spec: TrainingSpec, setup: FsdpSetup) -> Trace:
    trace = start_trainer(rank.folder, spec, setup).run()
    return replace(trace, weights_in=setup.engine_options.get("model_dtype", "fp32"))


def watch(rank: Rank, spec: TrainingSpec, setup: FsdpSetup) -> EngineObservations:
    return watch_one_step(start_trainer(rank.folder, spec, setup))


def use_of_memory(rank: Rank, spec: TrainingSpec, setup: FsdpSetup) -> tuple[dict[str, int], int]:
    """The bytes held between calls, and the peak until an export is ready to give its first tensor."""
    trainer = start_trainer(rank.folder, spec, setup)
    held, peak_so_far = memory.held_between_calls(trainer), memory.watch_peak()
    trainer.worker.engine.get_per_tensor_param()
    return held, peak_so_far()


def fused_head_errors(rank: Rank) -> dict[str, float]:
    """The relative distance of each result from plain torch's in float64."""
    use_full_fp32()
    random, temperature = torch.Generator().manual_seed(0), 0.7
    inputs = torch.randn(300, 2, 16, generator=random), torch.randn(50, 16, generator=random) / 4
    labels, upstream = torch.randint(50, (2, 300), generator=random), torch.randn(2, 2, 300, generator=random)

    hidden, weight = (each.to("npu").requires_grad_() for each in inputs)
    outputs = FusedLinearForPPO().forward(hidden.transpose(0, 1), weight, labels.to("npu"), temperature)
    found = *outputs, *torch.autograd.grad(outputs, (hidden, weight), tuple(upstream.to("npu")), materialize_grads=True)

    hidden, weight = (each.double().requires_grad_() for each in inputs)
    every = (hidden.transpose(0, 1) @ weight.T / temperature).log_softmax(-1)
    outputs = every.gather(-1, labels[..., None])[..., 0], -(every.exp() * every).sum(-1)
    expected = *outputs, *torch.autograd.grad(outputs, (hidden, weight), tuple(upstream.double()))

    names = "log-probs", "entropy", "gradient of the hidden states", "gradient of the weight"
    errors = ((ours.cpu() - right).norm() / right.norm() for ours, right in zip(found, expected, strict=True))
    return {name: error.item() for name, error in zip(names, errors, strict=True)}


def infer_packed(rank: Rank, spec: TrainingSpec, setup: FsdpSetup) -> tuple[Trace, bool]:
    """Also tells whether a linear-attention layer is given the boundaries of the sequences."""
    trainer, given = start_trainer(rank.folder, spec, setup), []
    first_linear_layer(trainer.worker.engine.module).register_forward_pre_hook(
        lambda _layer, _args, named: given.append(named.get("cu_seqlens") is not None), with_kwargs=True
    )
    return trainer.run(), all(given)


def infer_without_adapters(rank: Rank, spec: TrainingSpec, setup: FsdpSetup) -> Trace:
    return Trace(steps={0: start_trainer(rank.folder, spec, setup).forward_step(0, no_lora_adapter=True)})


def train_around_an_overflow(rank: Rank, spec: TrainingSpec, setup: FsdpSetup) -> tuple[Trace, float]:
    """Between two steps comes a batch whose loss is infinite on the last rank alone. Also gives its gradient norm."""
    trainer = start_trainer(rank.folder, spec, setup)
    finite_loss = trainer.worker.loss_fn

    def overflowing(**arguments: Any) -> tuple[torch.Tensor, dict]:
        loss, metrics = finite_loss(**arguments)
        return loss * (math.inf if rank.index == rank.count - 1 else 1), metrics

    trace = trainer.run([0])
    trainer.worker.set_loss_fn(overflowing)
    norm = tu.get(trainer.worker.train_batch(trainer.inputs(0)), "metrics")["grad_norm"]
    trainer.worker.set_loss_fn(finite_loss)
    trace.steps[1] = trainer.step(1)
    return trace, norm


def train_around_an_export(rank: Rank, spec: TrainingSpec, setup: FsdpSetup) -> tuple[Trace, Export]:
    trainer = start_trainer(rank.folder, spec, setup)
    trace = trainer.run([0])
    export = exports.for_rollout(trainer.worker.engine, spec)
    trace.steps[1] = trainer.step(1)
    return trace, export


def train_around_a_save(rank: Rank, spec: TrainingSpec, setup: FsdpSetup, folder: Path) -> CheckpointRun:
    torch.manual_seed(1 + rank.index)
    trainer = start_trainer(rank.folder, spec, setup)
    trace = trainer.run([0])
    trainer.worker.save_checkpoint(str(folder), global_step=1)
    draws = _draws()
    trace.steps[1] = trainer.step(1)
    return CheckpointRun(trace, draws)


def resume(rank: Rank, spec: TrainingSpec, setup: FsdpSetup, folder: Path) -> CheckpointRun:
    trainer = start_trainer(rank.folder, spec, setup)
    trainer.worker.load_checkpoint(str(folder))
    draws = _draws()
    return CheckpointRun(trainer.run([1]), draws)


def save_for_transformers(rank: Rank, spec: TrainingSpec, setup: FsdpSetup, folder: Path) -> Export:
    trainer = start_trainer(rank.folder, spec, setup, saves=("hf_model",))
    trainer.step(0)
    trainer.worker.save_checkpoint(str(folder), global_step=1)
    return exports.on_disk(folder / "huggingface", trainer.worker.engine, spec)


def _draws() -> list[float]:
    return [torch.rand(1, device=device).item() for device in ("cpu", "npu")]
