"""Mooncake's Ascend transport, by the real wheel's TCP: simulated device memory is the host's.

A transfer reads and writes outside every stream, here and in the peer, so the race checker is told of each.
"""

import os
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from . import _races
from ._imports import after_imports


def _segment(port: int | str) -> int:
    """Each launch may have a network of its own."""
    return Path("/proc/self/ns/net").stat().st_ino << 16 | int(port)


def _add_ascend_transport(module: ModuleType) -> None:
    engine = module.TransferEngine
    initialize, register = engine.initialize, engine.batch_register_memory

    def initialize_over_tcp(self: Any, host: str, metadata: str, protocol: str, *more: Any) -> Any:
        if protocol == "ascend_direct":
            os.environ["MC_FORCE_TCP"], protocol = "1", "tcp"
        return initialize(self, host, metadata, protocol, *more)

    def register_and_share(self: Any, addresses: list[int], *more: Any) -> Any:
        for address in addresses:
            _races.share(address, _segment(self.get_rpc_port()), origin=0)
        return register(self, addresses, *more)

    engine.initialize, engine.batch_register_memory = initialize_over_tcp, register_and_share
    engine.transfer_sync_read = _noted(engine.transfer_sync_read, writes_peer=False)
    engine.transfer_sync_write = _noted(engine.transfer_sync_write, writes_peer=True)


def _noted(transfer: Callable[..., int], writes_peer: bool) -> Callable[..., int]:
    def noted(self: Any, peer: str, local: int, remote: int, size: int, *more: Any) -> int:
        _races.transfer(transfer.__name__, local, size, writes=not writes_peer)
        _races.transfer(transfer.__name__, remote, size, writes_peer, _segment(peer.rpartition(":")[2]))
        return transfer(self, peer, local, remote, size, *more)

    return noted


def _carry_pending_work(module: ModuleType) -> None:
    """verl's peers tell each other through this group where to read and write."""
    group = module.StatelessProcessGroup
    send, receive = group.send_obj, group.recv_obj

    def send_obj(self: Any, obj: Any, dst: int) -> None:
        send(self, (obj, _races.pending_on_shared_memory()), dst)

    def recv_obj(self: Any, src: int) -> Any:
        obj, pending = receive(self, src)
        _races.hear_of(pending)
        return obj

    group.send_obj, group.recv_obj = send_obj, recv_obj


def install() -> None:
    after_imports({"mooncake.engine": _add_ascend_transport, "vllm.distributed.utils": _carry_pending_work})
