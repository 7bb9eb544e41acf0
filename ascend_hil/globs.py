"""Patterns in which only `*` is special, since check ids and tensor names contain brackets and dots."""

import functools
import re


def matches_any(globs: tuple[str, ...], text: str) -> bool:
    return pattern_of(globs).fullmatch(text) is not None


@functools.cache
def pattern_of(globs: tuple[str, ...]) -> re.Pattern[str]:
    """For `fullmatch`."""
    return re.compile("|".join(map(_regex, globs)), re.DOTALL)


def _regex(glob: str) -> str:
    first, *rest = map(re.escape, glob.split("*"))
    if not rest:
        return first
    middle = "".join(f"(?>.*?{part})" for part in rest[:-1])  # atomic, so that many stars cannot make it backtrack
    return f"{first}{middle}.*{rest[-1]}"
