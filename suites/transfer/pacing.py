"""Controls and records the order in which things happen.

`Pace` forces a schedule on ranks with events, so that a race shows every time and a healthy run waits for nothing.
The spies record when verl calls the device or a transport, and let each call through.
"""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from ascend_hil.checks import Rank

_POLL_SECONDS = 0.001


class Pace:
    """One rank's view of one round. A rank that is held lets its peer run as far as the protocol allows."""

    def __init__(self, rank: Rank, scope: str) -> None:
        self.rank = rank
        self._scope = scope
        self._asked = self._answered = 0

    def post(self, event: str, value: Any = None) -> None:
        self.rank.post(f"{self._scope}-{event}", value)

    def posted(self, event: str) -> bool:
        return self.rank.posted(f"{self._scope}-{event}")

    def wait(self, event: str) -> Any:
        return self.rank.wait(f"{self._scope}-{event}")

    def barrier(self, place: str, value: Any = None) -> list[Any]:
        """Waits for all ranks, and gives every rank's value."""
        self.post(f"{place}-{self.rank.index}", value)
        return [self.wait(f"{place}-{index}") for index in range(self.rank.count)]

    def hold_for(self, peer: int) -> bool:
        """Wait until the peer can go no further without us (True), or has finished (False)."""
        self._asked += 1
        self.post(f"ask-{peer}-{self._asked}")
        while not self.posted(f"finished-{peer}"):
            if self.posted(f"stuck-{peer}-{self._asked}"):
                return True
            time.sleep(_POLL_SECONDS)
        return False

    def stuck(self) -> None:
        """Call this again and again while waiting for another rank."""
        if self.posted(f"ask-{self.rank.index}-{self._answered + 1}"):
            self._answered += 1
            self.post(f"stuck-{self.rank.index}-{self._answered}")

    def finished(self) -> None:
        self.post(f"finished-{self.rank.index}")


def before_each_call(owner: Any, name: str, callback: Callable[..., object]) -> AbstractContextManager[Any]:
    original = getattr(owner, name)

    def spy(*args: Any, **kwargs: Any) -> Any:
        callback(*args)
        return original(*args, **kwargs)

    return patch.object(owner, name, spy)


def after_each_call(owner: Any, name: str, callback: Callable[[], object]) -> AbstractContextManager[Any]:
    original = getattr(owner, name)

    def spy(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        callback()
        return result

    return patch.object(owner, name, spy)


def record_calls(steps: list[str], owner: Any, name: str, step: str | None = None) -> AbstractContextManager[Any]:
    return before_each_call(owner, name, lambda *_: steps.append(step or name))


def ignore_calls_within(steps: list[str], owner: Any, name: str) -> AbstractContextManager[Any]:
    """Drops what other spies record during each call of this function."""
    original = getattr(owner, name)

    def spy(*args: Any, **kwargs: Any) -> Any:
        count = len(steps)
        result = original(*args, **kwargs)
        del steps[count:]
        return result

    return patch.object(owner, name, spy)
