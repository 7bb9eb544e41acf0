"""The two sides of verl's update of a colocated rollout, for any weights."""

import asyncio
import itertools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import zmq

from ascend_hil.checks import Rank
from ascend_hil.subjects.verl_adapter import transfer as verl
from suites.transfer.pacing import Pace
from suites.transfer.tensors import Named

bucketed = verl.bucketed()
verl.server_adapter_class()  # once, before ranks are forked
_updates = itertools.count()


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


def new_address(rank: Rank) -> str:
    """One for each update: a receiver's closed socket keeps reconnecting to its address until libzmq has reaped it."""
    return f"ipc://{rank.folder}/{rank.index}-{next(_updates)}.sock"  # a socket's path has at most 107 bytes


def sender(pace: Pace, pair: int, bucket_mib: int, address: str | None = None) -> Callable[[Any], None]:
    """A function that sends one stream of weights to the receiver of the same `pair`, by the path that verl chooses."""
    address = address or new_address(pace.rank)
    server = _Server(lambda request: pace.post(f"request-{pair}", (address, request["use_shm"])))
    adapter = verl.server_adapter(server, address, bucket_mib)
    return lambda weights: asyncio.run(adapter.update_weights(weights))


def receive(pace: Pace, pair: int, on_bucket: Callable[[list[Named], bool | None], None]) -> None:
    address, use_shm = pace.wait(f"request-{pair}")
    zmq.Context.instance().setsockopt(zmq.RECONNECT_IVL, 2)  # else to connect before the sender binds costs 0.1 s
    device = torch.device("npu", torch.npu.current_device())
    verl.receive_buckets(bucketed.BucketedWeightReceiver(address, device, use_shm), on_bucket)
