"""Notes when verl calls the device or a transport, and lets each call through."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch


def before_each_call(owner: Any, name: str, note: Callable[..., object]) -> AbstractContextManager[Any]:
    original = getattr(owner, name)

    def spy(*args: Any, **kwargs: Any) -> Any:
        note(*args)
        return original(*args, **kwargs)

    return patch.object(owner, name, spy)


def after_each_call(owner: Any, name: str, note: Callable[[], object]) -> AbstractContextManager[Any]:
    original = getattr(owner, name)

    def spy(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        note()
        return result

    return patch.object(owner, name, spy)


def noting(steps: list[str], owner: Any, name: str, step: str | None = None) -> AbstractContextManager[Any]:
    return before_each_call(owner, name, lambda *_: steps.append(step or name))


def unnoted_within(steps: list[str], owner: Any, name: str) -> AbstractContextManager[Any]:
    """Drops what other spies note during each call of this function."""
    original = getattr(owner, name)

    def spy(*args: Any, **kwargs: Any) -> Any:
        noted = len(steps)
        result = original(*args, **kwargs)
        del steps[noted:]
        return result

    return patch.object(owner, name, spy)
