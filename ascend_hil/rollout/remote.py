"""Calls from one rank to an object in another, in the form of Ray's `actor.method.remote()`."""

import asyncio
import itertools
from collections.abc import Awaitable
from functools import partial
from types import SimpleNamespace
from typing import Any

from ascend_hil.ranks import Rank


class Handle:
    """Only one rank may hold it."""

    def __init__(self, rank: Rank) -> None:
        self._rank, self._numbers = rank, itertools.count()

    def __getattr__(self, method: str) -> SimpleNamespace:
        return SimpleNamespace(remote=partial(self._call, method))

    def close(self) -> None:
        self._rank.post(f"call-{next(self._numbers)}", None)

    def _call(self, method: str, *args: Any, **kwargs: Any) -> Awaitable[Any]:
        """As with Ray, the call starts at once, whether or not anybody waits for it."""
        number = next(self._numbers)
        self._rank.post(f"call-{number}", (method, args, kwargs))
        return asyncio.ensure_future(_posted(self._rank, f"result-{number}"))


async def answer_calls(rank: Rank, target: object) -> None:
    """Until the handle is closed. An exception ends this rank, and so the launch."""
    for number in itertools.count():
        if (call := await _posted(rank, f"call-{number}")) is None:
            return
        method, args, kwargs = call
        rank.post(f"result-{number}", await getattr(target, method)(*args, **kwargs))


async def _posted(rank: Rank, event: str) -> Any:
    while not rank.posted(event):
        await asyncio.sleep(0.02)
    return rank.wait(event)
