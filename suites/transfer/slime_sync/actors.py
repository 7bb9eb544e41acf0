"""Ray's part in a job: calls from the trainers to the engine ranks, carried by events, and the engines' lock."""

import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

from ascend_hil.ranks import Rank
from suites.transfer.slime_sync.jobs import TRAINERS

Reference = Callable[[], Any]


def get(references: Reference | list[Reference]) -> Any:
    """In place of ray.get."""
    return [reference() for reference in references] if isinstance(references, list) else references()


def local_actor(**methods: Callable[..., Any]) -> SimpleNamespace:
    def remote(method: Callable[..., Any]) -> SimpleNamespace:
        def call() -> Reference:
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


class Line:
    """One trainer's calls to the engine ranks."""

    def __init__(self, rank: Rank) -> None:
        self.lock = Lock(rank)
        self.unawaited: dict[int, str] = {}
        self._rank = rank
        self._sent: Counter[int] = Counter()
        self._numbers = itertools.count()

    def call(self, workers: Sequence[int], method: str, *args: Any, **kwargs: Any) -> Reference:
        assert self.lock.held or method != "update_weights_from_distributed", "slime sent weights without the lock"
        number, keys = next(self._numbers), []
        self.unawaited[number] = method
        for worker in workers:
            keys.append(f"{self._rank.index}-{worker}-{self._sent[worker]}")
            self._sent[worker] += 1
            self._rank.post(f"call-{keys[-1]}", (method, args, kwargs))

        def result() -> Any:
            self.unawaited.pop(number, None)
            answers = [self._rank.wait(f"answer-{key}") for key in keys]
            return answers if method == "report" else answers[0]

        return result


class EngineHandle:
    """In place of the actor in front of an engine, which passes each call to all of the engine's ranks."""

    def __init__(self, line: Line, workers: Sequence[int]) -> None:
        self._line = line
        self._workers = workers

    def __getattr__(self, method: str) -> SimpleNamespace:
        return SimpleNamespace(remote=lambda *args, **kwargs: self._line.call(self._workers, method, *args, **kwargs))


def calls_to(rank: Rank) -> Iterator[tuple[str, tuple[Any, ...], dict[str, Any], Callable[[Any], None]]]:
    """Each call to this engine rank, with the function that answers it, until the trainers are done."""
    served = [0] * TRAINERS
    while not rank.posted("done"):
        for trainer in range(TRAINERS):
            key = f"{trainer}-{rank.index}-{served[trainer]}"
            if rank.posted(f"call-{key}"):
                served[trainer] += 1
                yield *rank.wait(f"call-{key}"), lambda value, key=key: rank.post(f"answer-{key}", value)  # type: ignore[misc]
        time.sleep(0.002)
