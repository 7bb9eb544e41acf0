"""Parses a config or a list in YAML, JSON or Python's notation. No error quotes the text, which may hold a secret."""

import ast
import json
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ascend_hil.errors import HilError
from ascend_hil.recipe.bounds import MAX_DEPTH, MAX_VALUES, require_at_most, require_small

PRINT_THE_CONFIG = "Let the shell expand it: bash -x YOUR_SCRIPT --cfg job 2>&1 | ascend-hil recipe --from -"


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


def _require_plain_yaml(text: str) -> None:
    depth = values = 0
    for event in yaml.parse(text):
        if isinstance(event, yaml.AliasEvent):
            raise HilError("the config has YAML aliases, which Hydra never prints", PRINT_THE_CONFIG)
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        values += isinstance(event, yaml.NodeEvent)
        require_at_most(depth, MAX_DEPTH, "levels of nesting")
        require_at_most(values // 2, MAX_VALUES, "values")  # a key is a node too


def from_json_text(text: str, first_line: int = 1) -> tuple[Any, int]:
    """The data at the start of the text, and how many characters it took."""
    require_small(text)
    try:
        return json.JSONDecoder(object_pairs_hook=_without_repeats).raw_decode(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise HilError(f"the input is not valid JSON at line {line}: {error.msg}", "Paste it whole.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(table := dict(pairs)) < len(pairs):
        raise HilError("a key comes twice in one object of the JSON", "Keep the one that the job uses.")
    return table


def from_python(text: str) -> Any:
    require_small(text)
    try:
        return json.loads(json.dumps(ast.literal_eval(text)))  # which refuses sets, bytes and complex numbers
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        raise HilError("the printed config is cut short or damaged", "Paste it whole, or paste the command.") from None
