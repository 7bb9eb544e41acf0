"""Parses a user's YAML, JSON or Python literal, within limits on its size.

The limits are checked first, because a parser's time grows faster than its input. No error quotes the text, which may
hold a secret.
"""

import ast
import json
import re
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ascend_hil.errors import HilError

MAX_LINES = 50_000  # of the whole input, with its log
MAX_COMMANDS = 100  # a log repeats the command for each node
MAX_CHARACTERS = 128 << 10  # of the config or the overrides; verl's whole config has about 35,000
MAX_OVERRIDES = 1000
MAX_VALUES = 5000  # verl's whole config has about 1,000
MAX_DEPTH = 20
MAX_KEY = 200  # characters
_MAX_DIGITS = 100

_LONG_NUMBER = re.compile(rf"(?<!\w)(?:\d[\d_:]{{{_MAX_DIGITS}}}|0[xb][\da-fA-F_]{{{_MAX_DIGITS}}})")

PRINT_THE_CONFIG = "Let the shell expand it: bash -x YOUR_SCRIPT --cfg job 2>&1 | ascend-hil recipe --from -"


def require_at_most(found: int, limit: int, things: str) -> None:
    if found > limit:
        raise HilError(f"the recipe has more than {limit:,} {things}", "Give only one job's command or config.")


def require_small(text: str) -> None:
    """For text that goes to the parser of YAML, JSON, Python, the shell or Hydra."""
    if _LONG_NUMBER.search(text):
        raise HilError(f"the recipe has a number of more than {_MAX_DIGITS} digits", "Correct that number.")
    depth = 0
    for bracket in re.findall(r"[][{}()]", text):
        depth = depth + 1 if bracket in "[{(" else max(depth - 1, 0)
        require_at_most(depth, MAX_DEPTH, "levels of brackets")
    require_at_most(len(text), MAX_CHARACTERS, "characters of settings")
    require_at_most(text.count(","), MAX_VALUES, "values")


def from_yaml(text: str, first_line: int = 1) -> Any:
    """By OmegaConf's rules, under which 1e-6 is a number."""
    require_small(text)
    try:
        _require_plain_yaml(text)
        return OmegaConf.to_container(OmegaConf.create(text))
    except yaml.MarkedYAMLError as error:
        line = first_line + (error.problem_mark.line if error.problem_mark else 0)
        raise HilError(
            f"the config is not valid YAML at line {line}",
            "Check that line's indentation, colon and quotes, and that no key comes twice.",
        ) from None
    except (yaml.YAMLError, OmegaConfBaseException, ValueError) as error:
        key = getattr(error, "full_key", None) or "one key"
        raise HilError(f"Hydra cannot read the value of {key[:100]}", "Correct it, or remove it.") from None


def from_json_text(text: str, first_line: int = 1) -> tuple[Any, int]:
    """The data at the start of the text, and how many characters it took."""
    require_small(text)
    try:
        return json.JSONDecoder(object_pairs_hook=_without_repeats).raw_decode(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise HilError(f"the input is not valid JSON at line {line}: {error.msg}", "Paste it whole.") from None


def from_python(text: str) -> Any:
    require_small(text)
    try:
        return json.loads(json.dumps(ast.literal_eval(text)))  # which refuses sets, bytes and complex numbers
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        raise HilError("the printed config is cut short or damaged", "Paste it whole, or paste the command.") from None


def _require_plain_yaml(text: str) -> None:
    depth = values = 0
    for event in yaml.parse(text):
        if isinstance(event, yaml.AliasEvent):
            raise HilError("the config has YAML aliases, which Hydra never prints", PRINT_THE_CONFIG)
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        values += isinstance(event, yaml.NodeEvent)
        require_at_most(depth, MAX_DEPTH, "levels of nesting")
        require_at_most(values // 2, MAX_VALUES, "values")  # a key is a node too


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(table := dict(pairs)) < len(pairs):
        raise HilError("a key comes twice in one object of the JSON", "Keep the one that the job uses.")
    return table
