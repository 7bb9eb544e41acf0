"""Finds a few of many changes that are enough, with few trials."""

import bisect
from collections.abc import Callable, Sequence
from typing import TypeVar

Change = TypeVar("Change")


def fewest(changes: Sequence[Change], is_enough: Callable[[list[Change]], bool]) -> list[Change] | None:
    """Earlier changes are preferred. No change at all must not be enough. None where all together are not.

    The shortest prefix that is enough ends with a change that is needed. The search goes on before that one.
    """
    needed: list[Change] = []
    left = list(changes)
    if not left or not is_enough(left):
        return None
    while left:
        last = bisect.bisect_left(range(len(left) - 1), True, key=lambda end: is_enough([*left[: end + 1], *needed]))
        needed, left = [left[last], *needed], left[:last]
        if left and is_enough(needed):
            break
    return needed
