"""Watches the function of a check, because pytest also reports a pass where an option or a plugin left it out."""

import functools
from dataclasses import dataclass
from typing import Any

import pytest


@dataclass
class Call:
    returned: bool = False
    raised: BaseException | None = None


def watch(item: pytest.Function) -> Call:
    call, function = Call(), item.obj

    @functools.wraps(function)
    def watched(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        try:
            _require_none(function(*args, **kwargs))
        except BaseException as error:
            call.raised = error
            raise
        call.returned = True

    item.obj = watched
    return call


def _require_none(result: object) -> None:
    """A coroutine has not run, and a returned comparison was not asserted."""
    if result is not None:
        raise TypeError(f"the check returned a {type(result).__name__}; a check asserts, and returns nothing")
