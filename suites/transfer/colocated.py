"""The two sides of verl's update of a colocated rollout, for any weights."""

import asyncio
import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import zmq

from ascend_hil.subjects.verl_adapter import transfer as verl
from suites.transfer.pacing import Pace
from suites.transfer.tensors import Named

bucketed = verl.bucketed()
verl.server_adapter_class()  # once, before ranks are forked


class _Server:
    """In place of the Ray actor in front of vLLM. It passes the trainer's request on to the receiving rank."""

    def __init__(self, request: Callable[[dict[str, Any]], None]) -> None:
        self.collective_rpc = self._remote(lambda method, kwargs, **_: request(kwargs))
        self.clear_kv_cache = self.set_global_steps = self._remote(lambda *_: None)

    @staticmethod
    def _remote(function: Callable[..., None]) -> SimpleNamespace:
        def remote(*args: Any, **kwargs: Any) -> asyncio.Future[None]:
            function(*args, **kwargs)
            done = asyncio.get_running_loop().create_future()
            done.set_result(None)
            return done

        return SimpleNamespace(remote=remote)


def sender(pace: Pace, pair: int, bucket_mib: int) -> Callable[[Any], None]:
    """A function that sends a stream of weights to the receiver of the same `pair`, by the path that verl chooses."""
    server = _Server(functools.partial(pace.post, f"request-{pair}"))
    adapter = verl.server_adapter(server, _address(pace, pair), bucket_mib)
    return lambda weights: asyncio.run(adapter.update_weights(weights))


def receive(pace: Pace, pair: int, on_bucket: Callable[[list[Named], bool | None], None]) -> None:
    use_shm = pace.wait(f"request-{pair}")["use_shm"]
    zmq.Context.instance().setsockopt(zmq.RECONNECT_IVL, 2)  # else to connect before the sender binds costs 0.1 s
    device = torch.device("npu", torch.npu.current_device())
    verl.receive_buckets(bucketed.BucketedWeightReceiver(_address(pace, pair), device, use_shm), on_bucket)


def _address(pace: Pace, pair: int) -> str:
    return f"ipc://{pace.rank.folder}/{pair}.sock"
