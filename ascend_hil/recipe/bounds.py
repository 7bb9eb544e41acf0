"""The limits on a recipe's size. They come before any parser, whose time grows faster than its input."""

import re

from ascend_hil.errors import HilError

MAX_LINES = 50_000  # of the whole input, with its log
MAX_COMMANDS = 100  # a log repeats the command for each node
MAX_CHARACTERS = 128 << 10  # of the config or the overrides; verl's whole config has about 35,000
MAX_OVERRIDES = 1000
MAX_VALUES = 5000  # verl's whole config has about 1,000
MAX_DEPTH = 20
MAX_KEY = 200  # characters
MAX_DIGITS = 100

_LONG_NUMBER = re.compile(rf"(?<!\w)(?:\d[\d_:]{{{MAX_DIGITS}}}|0[xb][\da-fA-F_]{{{MAX_DIGITS}}})")


def require_at_most(found: int, limit: int, things: str) -> None:
    if found > limit:
        raise HilError(f"the recipe has more than {limit:,} {things}", "Give only one job's command or config.")


def require_small(text: str) -> None:
    """For text that goes to the parser of YAML, JSON, Python, the shell or Hydra."""
    if _LONG_NUMBER.search(text):
        raise HilError(f"the recipe has a number of more than {MAX_DIGITS} digits", "Correct that number.")
    depth = 0
    for bracket in re.findall(r"[][{}()]", text):
        depth = depth + 1 if bracket in "[{(" else max(depth - 1, 0)
        require_at_most(depth, MAX_DEPTH, "levels of brackets")
    require_at_most(len(text), MAX_CHARACTERS, "characters of settings")
    require_at_most(text.count(","), MAX_VALUES, "values")
