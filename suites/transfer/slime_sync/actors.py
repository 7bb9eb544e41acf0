"""Ray's part in a job: calls from the trainers to the engine ranks, and the engines' lock."""

import itertools
from collections.abc import Callable, Sequence
from multiprocessing.connection import Client, Listener, wait
from types import SimpleNamespace
from typing import Any

from ascend_hil.checks import Rank
from suites.transfer.slime_sync.jobs import TRAINERS

_ObjectRef = Callable[[], Any]
# If these closed, the peer of a rank that raises would raise first.
_open_connections: list[Any] = []


def get(references: _ObjectRef | list[_ObjectRef]) -> Any:
    """In place of ray.get."""
    return [reference() for reference in references] if isinstance(references, list) else references()


def local_actor(**methods: Callable[..., Any]) -> SimpleNamespace:
    def remote(method: Callable[..., Any]) -> SimpleNamespace:
        def call() -> _ObjectRef:
            value = method()
            return lambda: value

        return SimpleNamespace(remote=call)

    return SimpleNamespace(**{name: remote(method) for name, method in methods.items()})


class Lock:
    """Held across the trainer ranks. The first attempt finds it taken, as when another stage is sending."""

    def __init__(self, rank: Rank) -> None:
        self.held = self._tried = False
        self._file = rank.folder / "engine-lock"

    def acquire(self) -> bool:
        assert not self.held, "slime asked for the engines' lock while it held it"
        tried, self._tried = self._tried, True
        try:
            if tried:
                self._file.touch(exist_ok=False)
                self.held = True
        except FileExistsError:
            pass
        return self.held

    def release(self) -> None:
        assert self.held, "slime released the engines' lock without holding it"
        self.held = False
        self._file.unlink()


class EngineClient:
    """One trainer's calls to the engine ranks, each of which answers in order."""

    def __init__(self, rank: Rank) -> None:
        self.lock = Lock(rank)
        self.unawaited: dict[int, str] = {}
        self._connections = {worker: Client(rank.wait(f"address-{worker}")) for worker in range(TRAINERS, rank.count)}
        _open_connections.extend(self._connections.values())
        self._answers: dict[tuple[int, int], Any] = {}
        self._numbers = itertools.count()

    def call(self, workers: Sequence[int], method: str, *args: Any, **kwargs: Any) -> _ObjectRef:
        assert self.lock.held or method != "update_weights_from_distributed", "slime sent weights without the lock"
        number = next(self._numbers)
        self.unawaited[number] = method
        for worker in workers:
            self._connections[worker].send((number, method, args, kwargs))

        def result() -> Any:
            self.unawaited.pop(number, None)
            answers = [self._answer(worker, number) for worker in workers]
            return answers if method == "report" else answers[0]

        return result

    def _answer(self, worker: int, number: int) -> Any:
        while (worker, number) not in self._answers:
            answered, value = self._connections[worker].recv()
            self._answers[worker, answered] = value
        return self._answers[worker, number]

    def close(self) -> None:
        for connection in self._connections.values():
            connection.send(None)


class EngineHandle:
    """In place of the actor in front of an engine, which passes each call to all of the engine's ranks."""

    def __init__(self, client: EngineClient, workers: Sequence[int]) -> None:
        self._client = client
        self._workers = workers

    def __getattr__(self, method: str) -> SimpleNamespace:
        return SimpleNamespace(remote=lambda *args, **kwargs: self._client.call(self._workers, method, *args, **kwargs))


def serve(rank: Rank, answer: Callable[..., Any]) -> None:
    """Give each call to this engine rank to `answer(method, *args, **kwargs)`, until both trainers are done."""
    with Listener(str(rank.folder / f"engine-{rank.index}"), backlog=TRAINERS) as listener:
        rank.post(f"address-{rank.index}", listener.address)
        trainers: list[Any] = [listener.accept() for _ in range(TRAINERS)]
    _open_connections.extend(trainers)
    while trainers:
        connection: Any = wait(trainers)[0]
        if (call := connection.recv()) is None:
            trainers.remove(connection)
        else:
            number, method, args, kwargs = call
            connection.send((number, answer(method, *args, **kwargs)))
