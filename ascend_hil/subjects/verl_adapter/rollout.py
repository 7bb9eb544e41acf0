"""verl's colocated worker and vLLM server, reached without Ray. Only ranks import this."""

import contextlib
import importlib
import os
import uuid
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from omegaconf import DictConfig

_IMPORTED_LATE = (
    "vllm_ascend.worker.worker",
    "vllm.v1.executor.multiproc_executor",
    "vllm.model_executor.models.qwen3_5",
    "verl.workers.rollout.vllm_rollout.bucketed_weight_transfer",
)


def import_ahead() -> None:
    """What vLLM's workers import as they start, which saves each of them seconds where they are forked.

    On a node that was found they are spawned. There it would only enter the runtime, and change torch_npu's options.
    """
    if os.environ.get("VLLM_WORKER_MULTIPROC_METHOD") != "fork":
        return
    for name in _IMPORTED_LATE:
        with contextlib.suppress(ImportError):  # if it matters, the engine will say so
            importlib.import_module(name)


def new_job_id() -> str:
    """verl names its sockets in /tmp after Ray's job, and every Ray numbers its first job alike."""
    return uuid.uuid4().hex


def sockets_of(job_id: str) -> str:
    return f"/tmp/rl-colocate-zmq-{job_id}-*"


@contextlib.contextmanager
def without_ray(job_id: str) -> Iterator[None]:
    """Answer the two questions that both sides ask Ray."""
    context = SimpleNamespace(get_job_id=lambda: job_id)
    with (
        patch("ray.get_runtime_context", lambda: context),
        patch("ray.util.get_node_ip_address", lambda: "127.0.0.1"),
    ):
        yield


def colocated_worker(config: DictConfig, server: Any) -> Any:
    """The trainer's worker, with `server` in the place of the Ray actor that it would look up."""
    from verl.workers.engine_workers import ActorRolloutRefWorker

    worker = ActorRolloutRefWorker(config.actor_rollout_ref, role="actor_rollout")
    worker.init_model()
    worker.rollout.server_handle = server
    return worker
