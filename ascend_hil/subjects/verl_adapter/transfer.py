"""verl's weight-transfer code, reached without Ray or an inference engine."""

import ctypes.util
import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import patch

from ascend_hil.errors import HilError, NotCovered, absent
from ascend_hil.subjects.features import DELTA_SYNC, missing
from ascend_hil.subjects.packages import published_name

_ROLLOUT = "verl.workers.rollout.vllm_rollout"
_VLLM = "pip install vllm vllm-ascend, in the releases that verl's Ascend guide pairs with this CANN"
MOONCAKE = "pip install mooncake-transfer-engine-non-cuda (or -npu, on Ascend), and apt-get install libibverbs1"
_ENGINES = {
    # The name in verl's registry, and what the engine imports.
    "hccl": ("nccl", {"vllm.distributed.utils": _VLLM, "vllm_ascend.distributed.device_communicators.pyhccl": _VLLM}),
    "mooncake": ("mooncake", {"mooncake.engine": MOONCAKE, "vllm.distributed.utils": _VLLM}),
}


def bucketed() -> ModuleType:
    """The module of BucketedWeightSender and BucketedWeightReceiver."""
    importlib.import_module("verl.workers.rollout.utils")  # the sender imports it in its first call
    return _rollout_file("bucketed_weight_transfer")


def _rollout_file(name: str) -> ModuleType:
    """The package's __init__ insists on vLLM, which the trainer's side of a transfer never calls."""
    if _ROLLOUT not in sys.modules:
        spec = importlib.util.find_spec(_ROLLOUT)
        if spec is None:
            raise ImportError(f"this verl has no {_ROLLOUT}")
        sys.modules[_ROLLOUT] = importlib.util.module_from_spec(spec)
    return importlib.import_module(f"{_ROLLOUT}.{name}")


def receive_buckets(receiver: Any, on_bucket: Callable[[list[Any], bool | None], None]) -> None:
    """`on_bucket` also learns whether the bucket is the last, or None from a release that does not say."""
    receiver.receive_weights(on_bucket_received=lambda weights, is_last=None: on_bucket(weights, is_last))


@contextmanager
def answering_ipc(supported: bool) -> Iterator[None]:
    """Make verl believe that the node has IPC, or lacks it, in every module that has imported the question."""
    original = importlib.import_module("verl.utils.device").is_support_ipc
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("verl.") and module]
    askers = [module for module in modules if vars(module).get("is_support_ipc") is original]
    for module in askers:
        vars(module)["is_support_ipc"] = lambda: supported
    try:
        yield
    finally:
        for module in askers:
            vars(module)["is_support_ipc"] = original


@functools.cache
def server_adapter_class() -> Any:
    vllm_side = {
        "verl.third_party.vllm": SimpleNamespace(VLLM_SLEEP_LEVEL=1, get_version=lambda package: None),
        f"{_ROLLOUT}.utils": SimpleNamespace(get_device_uuid=lambda index: f"NPU-{index}"),
    }
    lacking = {name: module for name, module in vllm_side.items() if name not in sys.modules}
    sys.modules.update(lacking)  # type: ignore[arg-type]
    try:
        return _rollout_file("vllm_rollout").ServerAdapter
    finally:
        for name in lacking:
            del sys.modules[name]


def server_adapter(server: Any, address: str, bucket_mib: int) -> Any:
    """The trainer's client of a colocated vLLM server. It chooses between IPC and shared memory."""
    from verl.workers.config import CheckpointEngineConfig, RolloutConfig

    config = RolloutConfig(
        name="vllm",
        tensor_model_parallel_size=1,
        checkpoint_engine=CheckpointEngineConfig(update_weights_bucket_megabytes=bucket_mib),
    )
    with (
        patch.dict("os.environ", RANK="0", RAY_LOCAL_WORLD_SIZE="1"),
        patch("ray.get_runtime_context", lambda: SimpleNamespace(get_job_id=lambda: "0")),
    ):
        adapter = server_adapter_class()(config, model_config=SimpleNamespace(), device_mesh=None)
    adapter.server_handle, adapter.zmq_handle = server, address
    return adapter


def checkpoint_engine(kind: str) -> Any:
    """The class that verl's registry gives on Ascend for `hccl` or `mooncake`."""
    backend, needs = _ENGINES[kind]
    for module, install in needs.items():
        _require(module, install)
    importlib.import_module(f"verl.checkpoint_engine.{kind}_checkpoint_engine")  # the package swallows its errors
    return importlib.import_module("verl.checkpoint_engine").CheckpointEngineRegistry.get(backend)


def _require(module: str, install: str) -> None:
    package = module.partition(".")[0]
    if importlib.util.find_spec(package) is None:
        raise NotCovered(f"{package} is not installed", f"Install it with: {install}", absent(published_name(package)))
    try:
        importlib.import_module(module)
    except ImportError as error:
        cause, remedy = f"{module} does not import: {error}", f"Install it with: {install}"
        if package == "mooncake" and ctypes.util.find_library("ibverbs") is None:  # its extension links to that
            raise NotCovered(cause, remedy, absent(published_name(package))) from error
        raise HilError(cause, remedy) from error


def delta_sync(name: str) -> ModuleType:
    """A module of the delta engine's encoder. The engine itself needs CUDA."""
    package = "verl.checkpoint_engine.delta_sync"
    if importlib.util.find_spec(package) is None:
        raise missing(DELTA_SYNC)
    return importlib.import_module(f"{package}.{name}")
