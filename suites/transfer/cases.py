"""The table of payloads as the parameters of a check, and which of them share a launch."""

from collections.abc import Collection
from typing import Any

import pytest

from ascend_hil.checks import traits_of
from ascend_hil.node.generations import GENERATIONS
from suites.transfer.payloads import FLOAT8, PAYLOADS, Payload


def cases(*, without: Collection[str] = ()) -> list[Any]:
    """The table as parameters. Only some generations have fp8."""
    with_float8 = [getattr(pytest.mark, each) for each in GENERATIONS if traits_of(each).has_float8]
    return [
        pytest.param(payload, id=name, marks=with_float8 if name in FLOAT8 else [])
        for name, payload in PAYLOADS.items()
        if name not in without
    ]


def launched_with(payload: Payload, *, alone: Collection[str]) -> tuple[Payload, ...]:
    """The payloads that share this one's launch. One that makes some release raise would take the others with it."""
    if payload.name in alone:
        return (payload,)
    fp8 = payload.name in FLOAT8
    return tuple(other for name, other in PAYLOADS.items() if name not in alone and (name in FLOAT8) == fp8)
