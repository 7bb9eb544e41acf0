"""The rank programs that only FSDP has. ascend_hil/training/programs.py has those of both engines."""

import asyncio
import math
import shutil
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
from safetensors import safe_open
from torch.distributed.tensor import DTensor
from verl.utils import tensordict_utils as tu
from verl.utils.experimental.torch_functional import FusedLinearForPPO

from ascend_hil.checks import Rank
from ascend_hil.training.engine import Named
from ascend_hil.training.exports import Export
from ascend_hil.training.fsdp_engine import export_for_rollout, exported
from ascend_hil.training.programs import held_between_calls, watch_peak
from ascend_hil.training.setups import ACTOR, FsdpSetup
from ascend_hil.training.spec import TrainingSpec
from ascend_hil.training.trace import Trace
from ascend_hil.training.verl_steps import start_trainer, use_full_fp32


def infer_packed(rank: Rank, spec: TrainingSpec, setup: FsdpSetup) -> tuple[Trace, bool]:
    """Also tells whether a linear-attention layer is given the boundaries of the sequences."""
    trainer, given = start_trainer(rank.folder, spec, setup), []
    first_linear_layer(trainer.engine.verl.module).register_forward_pre_hook(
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
    export = export_for_rollout(trainer.engine)
    trace.steps[1] = trainer.step(1)
    return trace, export


def train_around_a_save(rank: Rank, spec: TrainingSpec, setup: FsdpSetup, folder: Path) -> tuple[Trace, list[float]]:
    """Also gives random numbers that are drawn just after the save."""
    torch.manual_seed(1 + rank.index)
    trainer = start_trainer(rank.folder, spec, setup)
    trace = trainer.run([0])
    trainer.worker.save_checkpoint(str(folder), global_step=1)
    draws = _draws()
    trace.steps[1] = trainer.step(1)
    return trace, draws


def resume(rank: Rank, spec: TrainingSpec, setup: FsdpSetup, folder: Path) -> tuple[Trace, list[float]]:
    """Also gives random numbers that are drawn just after the load."""
    trainer = start_trainer(rank.folder, spec, setup)
    trainer.worker.load_checkpoint(str(folder))
    draws = _draws()
    return trainer.run([1]), draws


def save_for_transformers(rank: Rank, spec: TrainingSpec, setup: FsdpSetup, folder: Path) -> Export:
    trainer = start_trainer(rank.folder, spec, setup, f"{ACTOR}.checkpoint.save_contents=[hf_model]")
    trainer.step(0)
    trainer.worker.save_checkpoint(str(folder), global_step=1)
    return exported(trainer.engine, _read(folder / "huggingface"), trainer.engine.weights())


def use_of_memory(rank: Rank, spec: TrainingSpec, setup: FsdpSetup) -> tuple[dict[str, int], int]:
    """The bytes held between calls, and the peak until an export is ready to give its first tensor."""
    trainer = start_trainer(rank.folder, spec, setup)
    held, peak_so_far = held_between_calls(trainer), watch_peak()
    trainer.engine.verl.get_per_tensor_param()
    return held, peak_so_far()


def observe_options(rank: Rank, spec: TrainingSpec, setup: FsdpSetup) -> SimpleNamespace:
    """What the engine does in one step. An option that it drops changes no result, only memory and speed."""
    trainer, passes = start_trainer(rank.folder, spec, setup), []
    engine = trainer.engine.verl
    layer = first_linear_layer(engine.module)

    def note(module: torch.nn.Module, _: Any, output: torch.Tensor) -> None:
        passes.append(("train" if module.training else "eval", _dtype(output)))

    layer.in_proj_qkv.register_forward_hook(note)
    gradients = map(torch.from_numpy, trainer.step(0).gradients.values())
    weights = [_local(weight) for weight in engine.module.parameters()]
    moments = [_local(state["exp_avg"]) for state in engine.optimizer.state.values() if state]
    return SimpleNamespace(
        patched_from=dict(_suppliers(engine.module, sys.modules[type(layer).__module__])),  # each function's module
        passes=passes,  # the mode and the dtype of each call of the first layer
        idle_device_types={tensor.device.type for tensor in weights + moments},
        share_held=sum(weight.numel() for weight in weights) / spec.model.parameters,
        reduced_in_fp32=any((gradient.bfloat16() != gradient).any() for gradient in gradients),
        buffers_in={_dtype(buffer) for buffer in engine.module.buffers()},
    )


def describe_a_step(rank: Rank, spec: TrainingSpec, setup: FsdpSetup) -> dict[str, Any]:
    """It needs a single rank, which holds all of the optimizer's state."""
    trainer, types = start_trainer(rank.folder, spec, setup), set()
    engine = trainer.engine.verl
    first_linear_layer(engine.module).in_proj_qkv.register_forward_hook(lambda _, __, out: types.add(str(out.dtype)))
    trace = trainer.run([0])
    moments = torch.cat([state["exp_avg"].flatten().cpu() for state in engine.optimizer.state.values()])
    changed = [name for name, weight in trace.steps[0].weights.items() if (weight != trace.initial[name]).any()]
    return {
        "clipped_to": round(moments.double().norm().item() / (1 - spec.optimizer.betas[0]), 2),
        "vision_tower_trains": any(".visual." in name for name in changed),
        "computes_in": sorted(types),
    }


def update_a_rollout_twice(rank: Rank, spec: TrainingSpec, setup: FsdpSetup) -> list[str]:
    worker = _worker_with_a_rollout(rank, spec, setup)
    for step in (0, 1):
        asyncio.run(worker.update_weights(global_steps=step))
    return worker.rollout.calls


def calls_around_barriers(rank: Rank, spec: TrainingSpec, setup: FsdpSetup) -> list[str]:
    """In an update of the rollout, and then in two saves of which only the last is kept."""
    worker = _worker_with_a_rollout(rank, spec, setup)
    calls = worker.rollout.calls

    def noting(owner: Any, name: str) -> Any:
        function = getattr(owner, name)

        def noted(*args: Any, **options: Any) -> Any:
            calls.append(name)
            return function(*args, **options)

        return patch.object(owner, name, noted)

    with noting(torch.distributed, "barrier"), noting(torch, "save"), noting(shutil, "rmtree"):
        asyncio.run(worker.update_weights(global_steps=0))
        for step in (1, 2):
            worker.save_checkpoint(str(rank.folder / f"step-{step}"), global_step=step, max_ckpt_to_keep=1)
    return calls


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


def first_linear_layer(model: torch.nn.Module) -> torch.nn.Module:
    return next(module for module in model.modules() if type(module).__name__.endswith("GatedDeltaNet"))


@dataclass
class _Rollout:
    """Notes what the worker asks of it. It stands where verl's adapter for vLLM would."""

    calls: list[str] = field(default_factory=list)

    async def resume(self, tags: list[str]) -> None:
        self.calls += [f"wake {tag}" for tag in tags]

    async def update_weights(self, weights: Iterable[tuple[str, torch.Tensor]], **how: Any) -> None:
        kinds = {"adapters" if "lora_" in name else "model" for name, _ in weights}
        self.calls.append(f"load {' and '.join(sorted(kinds))}")


def _worker_with_a_rollout(rank: Rank, spec: TrainingSpec, setup: FsdpSetup) -> Any:
    worker = start_trainer(rank.folder, spec, setup).rl_worker
    worker.rollout, worker.base_sync_done = _Rollout(), False  # as after a start with dummy weights
    worker.config.rollout.name = "vllm"  # any earlier, and verl would import it
    worker.layered_summon = worker.peft_merge = False
    return worker


def _draws() -> list[float]:
    return [torch.rand(1, device=device).item() for device in ("cpu", "npu")]


def _read(folder: Path) -> Named:
    for file in sorted(folder.glob("*.safetensors")):
        with safe_open(file, "pt") as tensors:
            yield from ((name, tensors.get_tensor(name)) for name in tensors.keys())  # noqa: SIM118  (not a dict)


def _dtype(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _local(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def _suppliers(model: torch.nn.Module, modeling: Any) -> Iterator[tuple[str, str]]:
    yield "apply_rotary_pos_emb", modeling.apply_rotary_pos_emb.__module__
    for kind in {type(module) for module in model.modules()}:
        if kind.__name__.endswith(("RMSNorm", "RMSNormGated", "Experts")):
            yield f"{kind.__name__}.forward", kind.forward.__module__
