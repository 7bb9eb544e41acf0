"""verl's FSDP engine: its workarounds, and its tensors gathered without any of verl's code. Only ranks import this."""

import re
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import verl  # noqa: F401  (before transformers, as in a job)
from torch.distributed.fsdp import FullyShardedDataParallel

from ascend_hil.models.checkpoint import Checkpoint
from ascend_hil.models.tiny import seeded_adapter
from ascend_hil.subjects.verl_adapter.training import import_ahead, with_experts_stacked
from ascend_hil.training import delta_rules
from ascend_hil.training.engine import Engine, Named
from ascend_hil.training.exports import Export
from ascend_hil.training.setups import ACTOR, RESUMABLE, override
from ascend_hil.training.spec import Lora, Precision
from ascend_hil.training.trace import digests, plain_name
from ascend_hil.training.verl_steps import erf_gelu

import_ahead()


class FsdpEngine(Engine):
    default_overrides = (override(f"{ACTOR}.checkpoint.save_contents", RESUMABLE),)

    def before_building(self) -> None:
        if isinstance(self.spec.model, Checkpoint) and self.setup.engine_options.get("offload_policy"):
            _sum_host_norms_exactly()
        _seed_adapters_once_built(self.verl)

    def after_building(self) -> None:
        _use_exact_gelu_in_merger(self.verl.module)
        if self.setup.delta_rule != "stock":
            delta_rules.install(self.verl.module, self.setup.delta_rule)

    @staticmethod
    def weights_of(engine: Any) -> Named:
        """With the buffers that a checkpoint has, such as a router's bias."""
        model = engine.module
        if isinstance(model, FullyShardedDataParallel):
            yield from _as_in_transformers(model, _unflattened(model, lambda handle: handle.flat_param.data))
        else:
            yield from _as_in_transformers(model, _gathered(model, lambda weight: weight))
        for prefix, module in model.named_modules():
            for name, buffer in module.named_buffers(prefix, recurse=False):
                if name.rpartition(".")[2] not in module._non_persistent_buffers_set:
                    yield plain_name(name), buffer

    @staticmethod
    def gradients_of(engine: Any) -> Named:
        model = engine.module
        if isinstance(model, FullyShardedDataParallel):
            return _as_in_transformers(model, _unflattened(model, lambda handle: handle.sharded_grad))
        return _as_in_transformers(model, _gathered(model, lambda weight: weight.grad))

    @property
    def weights_in(self) -> Precision:
        return self.setup.engine_options.get("model_dtype", "fp32")

    def before_saving(self) -> None:
        for weight in self.verl.module.parameters():  # verl's merger writes bf16
            weight.data.copy_(weight.data.bfloat16())


ENGINE = FsdpEngine


def export_for_rollout(engine: Engine) -> Export:
    """With LoRA, the rollout engine already has the base model, and gets the adapters or the merged weights."""
    lora = engine.spec.lora
    stream, _ = engine.verl.get_per_tensor_param(base_sync_done=bool(lora))
    stream = _with_names_of_the_model(engine.verl.module, stream)
    if not lora:
        return exported(engine, stream, engine.weights())
    if engine.verl.model_config.lora.get("merge"):
        return exported(engine, stream, _with_adapters_merged(engine, lora))
    adapters = ((name, weight) for name, weight in engine.weights() if ".lora_" in name)
    return exported(engine, ((name.removeprefix("base_model.model."), each) for name, each in stream), adapters)


def exported(engine: Engine, found: Named, expected: Named) -> Export:
    """Digests both sides. It notes how the tensors arrive, before their experts are stacked."""
    info, dtypes = engine.spec.model.info, {}

    def noted() -> Named:
        for name, tensor in found:
            dtypes[name] = tensor.dtype
            yield name, tensor

    theirs, ours = digests(with_experts_stacked(noted(), info.experts)), digests(expected)
    if info.tied and "lm_head.weight" in theirs:  # a second name for the embeddings
        ours["lm_head.weight"] = next(each for name, each in ours.items() if name.endswith("embed_tokens.weight"))
    precision: Precision = "bf16" if torch.bfloat16 in dtypes.values() else "fp32"
    return Export(theirs, ours, precision, split_experts=any(".experts.0." in name for name in dtypes))


def _with_names_of_the_model(model: torch.nn.Module, tensors: Named) -> Named:
    """Where transformers renames a checkpoint's tensors by this table, verl rightly sends the checkpoint's names."""
    renaming = getattr(model, "_checkpoint_conversion_mapping", None) or {}
    for name, tensor in tensors:
        pattern = next((each for each in renaming if re.search(each, name)), None)
        yield (re.sub(pattern, renaming[pattern], name) if pattern else name), tensor


def _with_adapters_merged(engine: Engine, lora: Lora) -> Named:
    adapters = {name: each.cpu() for name, each in engine.weights() if ".lora_" in name}
    for name, weight in engine.weights():
        down, up = (adapters.get(name.removesuffix("weight") + f"lora_{half}.weight") for half in "AB")
        if down is not None:
            yield name, weight.cpu() + up @ down * lora.alpha / lora.rank
        elif name not in adapters:
            yield name, weight


def _as_in_transformers(model: torch.nn.Module, tensors: Named) -> Named:
    """verl replaces some models' experts with a class of its own, which holds their matrices transposed."""
    modules = model.named_modules()
    replaced = {plain_name(name) for name, module in modules if re.fullmatch(r"NPU\w+Experts", type(module).__name__)}
    return ((name, each.mT if name.rpartition(".")[0] in replaced else each) for name, each in tensors)


def _gathered(module: torch.nn.Module, shard_of: Callable[[Any], Any]) -> Named:
    for name, weight in module.named_parameters():
        if (shard := shard_of(weight)) is not None:
            yield plain_name(name), shard.detach().to("npu").full_tensor()


def _unflattened(module: torch.nn.Module, shard_of: Callable[[Any], torch.Tensor | None]) -> Named:
    """FSDP1 has no public way to whole gradients unless `use_orig_params` is on, and verl leaves it off."""
    for prefix, unit in module.named_modules():
        handle = unit._handle if isinstance(unit, FullyShardedDataParallel) else None
        if handle is None or (shard := shard_of(handle)) is None:
            continue
        flat = torch.empty(shard.numel() * handle.world_size, dtype=shard.dtype, device="npu")
        dist.all_gather_into_tensor(flat, shard.detach().to("npu"), group=handle.process_group)
        views = handle._get_unflat_views(flat[: handle.flat_param._unpadded_unsharded_size.numel()])
        for name, view in zip(handle.flat_param._fqns, views, strict=True):
            yield plain_name(f"{prefix}.{name}".removeprefix(".")), view


def _sum_host_norms_exactly() -> None:
    """With this policy the gradients are on the host, where torch's fp32 norm is 1% low for 100 million elements."""

    def norm(tensor: torch.Tensor, *args: Any, dtype: torch.dtype | None = None, **options: Any) -> torch.Tensor:
        wide = torch.float64 if tensor.device.type == "cpu" else dtype
        return vector_norm(tensor, *args, dtype=wide, **options).to(dtype or tensor.dtype)

    vector_norm = torch.linalg.vector_norm
    torch.linalg.vector_norm = norm
    torch._foreach_norm = lambda tensors, order=2: [norm(each, order) for each in tensors]  # type: ignore[assignment]


def _use_exact_gelu_in_merger(model: torch.nn.Module) -> None:
    """Otherwise a known defect of torch_npu would hide any other fault in a batch with pictures."""
    for merger in (module for module in model.modules() if type(module).__name__.endswith("PatchMerger")):
        for module in merger.modules():
            if isinstance(module, torch.nn.GELU):
                module.forward = erf_gelu


def _seed_adapters_once_built(engine: Any) -> None:
    """peft draws new adapters at random. They get the reference's values before FSDP shards them."""
    build = engine._build_lora_module

    def build_and_seed(module: torch.nn.Module) -> torch.nn.Module:
        module = build(module)
        for name, weight in module.named_parameters():
            if "lora_" in name and not weight.is_meta:
                weight.data.copy_(torch.from_numpy(seeded_adapter(plain_name(name), tuple(weight.shape))))
        return module

    engine._build_lora_module = build_and_seed
