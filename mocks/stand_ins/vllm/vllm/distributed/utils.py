"""vLLM's StatelessProcessGroup: ordered queues of objects over a TCPStore."""

import pickle
import socket as sockets
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Self

from torch.distributed import Store, TCPStore


@dataclass
class StatelessProcessGroup:
    rank: int
    world_size: int
    store: Store
    # vLLM 0.19 dropped this field, and verl passes it until 0.9.1. One stand-in serves every release of verl.
    socket: sockets.socket | None = None
    data_expiration_seconds: int = 3600
    _turns: Counter[str] = field(default_factory=Counter)

    @classmethod
    def create(cls, host: str, port: int, rank: int, world_size: int) -> Self:
        if rank == 0:
            listener = sockets.create_server((host, port)).detach()
        else:
            listener = None
            _await_listener(host, port)
        store = TCPStore(host, port, world_size, rank == 0, master_listen_fd=listener, use_libuv=False)
        return cls(rank, world_size, store)

    def send_obj(self, obj: Any, dst: int) -> None:
        self.store.set(self._next_key(f"{self.rank}-to-{dst}"), pickle.dumps(obj))

    def recv_obj(self, src: int) -> Any:
        return pickle.loads(self.store.get(self._next_key(f"{src}-to-{self.rank}")))

    def all_gather_obj(self, obj: Any) -> list[Any]:
        key = self._next_key("all")
        self.store.set(f"{key}/{self.rank}", pickle.dumps(obj))
        return [pickle.loads(self.store.get(f"{key}/{rank}")) for rank in range(self.world_size)]

    def _next_key(self, queue: str) -> str:
        self._turns[queue] += 1
        return f"{queue}/{self._turns[queue]}"


def _await_listener(host: str, port: int) -> None:
    """A TCPStore that finds no server sleeps for half a second before it tries again."""
    while True:
        try:
            return sockets.create_connection((host, port)).close()
        except ConnectionRefusedError:
            time.sleep(0.002)
