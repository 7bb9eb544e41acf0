"""slime's sync, losses and validator, imported without SGLang, Megatron or a Ray cluster. Only ranks import this."""

import argparse
import functools
import importlib
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

from ascend_hil.errors import NotCovered, absent

_UPDATERS = "slime.backends.megatron_utils.update_weight"
_UPDATER_OF = {
    ("full", "nccl"): ("update_weight_from_distributed", "UpdateWeightFromDistributed"),
    ("full", "disk"): ("update_weight_from_disk", "UpdateWeightFromDisk"),
    ("delta", "disk"): ("update_weight_from_disk_delta", "UpdateWeightFromDiskDelta"),
}
# slime imports these names, but calls none of them on the paths that are checked.
_UNCALLED = {
    "sglang.srt.server_args": "ServerArgs",
    "sglang.srt.utils": "MultiprocessingSerializer",
    "sglang.srt.weight_sync.tensor_bucket": "FlattenedTensorBucket",
    "sglang_router.launch_router": "RouterArgs",
    "wandb": "init",
}
# slime imports the last two in each save, which ranks that are forked would each pay for.
_IMPORTED = (
    "slime.utils.arguments",
    "slime.ray.actor_group",
    f"{_UPDATERS}.hf_weight_iterator_direct",
    "transformers.models.auto.configuration_auto",
)
_PATCH = "docker/patch/latest/sglang-pull_weights.patch"
_PULL_SIDE = "python/sglang/srt/weight_sync/local_checkpoint.py"
_REQUIRED_FLAGS = ("--rollout-batch-size=4", "--num-rollout=1", "--rollout-num-gpus=1")


def load(mpu: object, layer_offset: Callable[..., int]) -> None:
    """Import slime. `mpu` and `layer_offset` answer its questions to Megatron about the parallel layout."""
    for module, name in _UNCALLED.items():
        _provide(module, **{name: _refuse})
    _provide("sglang.srt.utils.patch_torch", monkey_patch_torch_reductions=lambda: None)  # it concerns CUDA IPC
    _provide("megatron.core", mpu=mpu)
    _provide("megatron.core.packed_seq_params", PackedSeqParams=SimpleNamespace)
    _provide("megatron.core.transformer.transformer_layer", get_transformer_layer_offset=layer_offset)
    for module in _IMPORTED:
        importlib.import_module(module)


def _provide(name: str, **attributes: object) -> None:
    if sys.modules.get(name) is None:
        sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
        parent, _, child = name.rpartition(".")
        if parent:
            _provide(parent, **{child: sys.modules[name]})
    vars(sys.modules[name]).update(attributes)


def _refuse(*_: object, **__: object) -> NoReturn:
    raise NotImplementedError("slime called SGLang or wandb, which these checks do not provide")


def use_npu() -> None:
    """slime knows CUDA and MUSA, and takes other devices through this interface."""
    import torch
    from slime.utils import accelerator
    from slime.utils.accelerator.torch_accelerator import TorchAccelerator

    class Npu(TorchAccelerator):
        name = device_type = "npu"
        communication_backend_name = "hccl"

        def _module(self) -> Any:
            return torch.npu

    accelerator.set_accelerator(Npu())


def validated(flags: Sequence[str]) -> argparse.Namespace:
    """The arguments of a job with these flags. Raises what slime's parser or validator raises."""
    from slime.utils import arguments

    parser = argparse.ArgumentParser(exit_on_error=False)
    arguments.get_slime_extra_args_provider()(parser)
    args = parser.parse_args([*_REQUIRED_FLAGS, *flags])
    # These come from the parser that slime runs before this one.
    vars(args).update(
        train_backend="megatron", debug_rollout_only=False, debug_train_only=False, load_debug_rollout_data=None
    )
    arguments.slime_validate_args(args)
    return args


def updater_class(mode: str, transport: str) -> Any:
    module, name = _UPDATER_OF[mode, transport]
    if mode == "delta" and not all(map(find_spec, ("zstandard", "blake3"))):
        raise NotCovered(
            "slime's delta sync lacks a package", "Install them with: pip install zstandard blake3", absent("slime")
        )
    return getattr(importlib.import_module(f"{_UPDATERS}.{module}"), name)


@functools.cache
def pull_side() -> ModuleType:
    """The engine's half of a sync over disk. slime ships it as a new file inside its patch for SGLang."""
    patch = Path(importlib.import_module("slime").__path__[0]).parent / _PATCH
    if not patch.is_file():
        raise NotCovered(f"this slime has no {_PATCH}", "Give a whole checkout with --slime=PATH.", absent("slime"))
    module = ModuleType("local_checkpoint")
    exec(compile(new_file(patch.read_text(encoding="utf-8"), _PULL_SIDE), _PULL_SIDE, "exec"), vars(module))
    return module


def new_file(patch: str, path: str) -> str:
    """The text of a file that a patch adds."""
    _, found, rest = patch.partition(f"\n+++ b/{path}\n")
    if not found:
        raise ImportError(f"slime's patch no longer adds {path}")
    return "".join(line[1:] + "\n" for line in rest.partition("\ndiff --git")[0].split("\n") if line.startswith("+"))
