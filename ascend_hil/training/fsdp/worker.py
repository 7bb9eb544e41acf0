"""verl's worker on its FSDP engine, built for a spec. Only ranks import this."""

from pathlib import Path
from typing import Any

import torch

from ascend_hil.models.checkpoint import Checkpoint
from ascend_hil.models.tiny import seeded_adapter
from ascend_hil.subjects.verl_adapter.training import import_ahead
from ascend_hil.training.fsdp import delta_rules, shards
from ascend_hil.training.fsdp.setups import FsdpSetup
from ascend_hil.training.setups import ACTOR, override
from ascend_hil.training.spec import TrainingSpec
from ascend_hil.training.verl_steps import Trainer, erf_gelu, use_full_fp32
from ascend_hil.training.verl_worker import start_job

_RESUMABLE = ("model", "optimizer", "extra")

import_ahead()


def start_trainer(scratch: Path, spec: TrainingSpec, setup: FsdpSetup, saves: tuple[str, ...] = _RESUMABLE) -> Trainer:
    """`saves` is what it puts into a checkpoint."""
    if spec.precision == "fp32":
        use_full_fp32()
    if isinstance(spec.model, Checkpoint) and setup.engine_options.get("offload_policy"):
        _sum_host_norms_exactly()
    overrides = [override(f"{ACTOR}.checkpoint.save_contents", saves), *setup.overrides(spec)]
    job = start_job(scratch, spec, overrides, seed_adapters_once_built)
    model = job.training_worker.engine.module
    _use_exact_gelu_in_merger(model)
    if setup.delta_rule != "stock":
        delta_rules.install(model, setup.delta_rule)
    return Trainer(job, spec, shards.weights, shards.gradients)


def _sum_host_norms_exactly() -> None:
    """With this policy the gradients are on the host, where torch's fp32 norm is 1% low for 100 million elements."""

    def norm(tensor: torch.Tensor, *args: Any, dtype: torch.dtype | None = None, **options: Any) -> torch.Tensor:
        wide = torch.float64 if tensor.device.type == "cpu" else dtype
        return vector_norm(tensor, *args, dtype=wide, **options).to(dtype or tensor.dtype)

    vector_norm = torch.linalg.vector_norm
    torch.linalg.vector_norm = norm
    torch._foreach_norm = lambda tensors, order=2: [norm(each, order) for each in tensors]  # type: ignore[assignment]


def _use_exact_gelu_in_merger(model: torch.nn.Module) -> None:
    """So that a known defect of torch_npu hides no other in a batch with pictures."""
    for merger in (module for module in model.modules() if type(module).__name__.endswith("PatchMerger")):
        for module in merger.modules():
            if isinstance(module, torch.nn.GELU):
                module.forward = erf_gelu


def seed_adapters_once_built(engine: Any) -> None:
    """peft draws new adapters at random. They get the reference's values before FSDP shards them."""
    build = engine._build_lora_module

    def build_and_seed(module: torch.nn.Module) -> torch.nn.Module:
        module = build(module)
        for name, weight in module.named_parameters():
            if "lora_" in name and not weight.is_meta:
                weight.data.copy_(torch.from_numpy(seeded_adapter(shards.plain_name(name), tuple(weight.shape))))
        return module

    engine._build_lora_module = build_and_seed
