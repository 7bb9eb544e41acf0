"""Patterns in which only `*` is special, since check ids and tensor names contain brackets and dots."""

import functools
import re


def matches_any(globs: tuple[str, ...], text: str) -> bool:
    return _pattern(globs).fullmatch(text) is not None


@functools.cache
def _pattern(globs: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(".*".join(map(re.escape, glob.split("*"))) for glob in globs))
