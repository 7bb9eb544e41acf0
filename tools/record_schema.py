"""Rewrite reports/run.schema.json from the record's types: `python -m tools.record_schema`."""

import json
import types
import typing
from enum import Enum
from typing import Any

from ascend_hil import paths
from ascend_hil.files import write_whole
from ascend_hil.record.model import FORMAT, FORMAT_VERSION, Run
from ascend_hil.validation import field_types, required_fields

SCHEMA = paths.root() / "reports" / "run.schema.json"
_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean"}


def schema() -> dict[str, Any]:
    definitions: dict[str, Any] = {}
    run = _object(Run, definitions)
    run["properties"] |= {"format": {"const": FORMAT}, "format_version": {"const": FORMAT_VERSION}}
    run["required"] += ["format", "format_version"]
    about = {"title": "ascend-hil run record", "description": "docs/record.md explains each key."}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **about, **run, "$defs": definitions}


def _object(cls: Any, definitions: dict[str, Any]) -> dict[str, Any]:
    properties = {name: _of(hint, definitions) for name, hint in field_types(cls).items()}
    return {"type": "object", "required": required_fields(cls), "additionalProperties": False, "properties": properties}


def _of(annotation: Any, definitions: dict[str, Any]) -> dict[str, Any]:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        if arguments[0] in _SCALARS:
            return {"type": [_SCALARS[arguments[0]], "null"]}
        return {"anyOf": [_of(arguments[0], definitions), {"type": "null"}]}
    if origin in (tuple, list):
        return {"type": "array", "items": _of(arguments[0], definitions)}
    if origin is dict:
        return {"type": "object", "additionalProperties": _of(arguments[1], definitions)}
    if annotation in _SCALARS:
        return {"type": _SCALARS[annotation]}
    if issubclass(annotation, Enum):
        return {"enum": [member.value for member in annotation]}
    definitions[annotation.__name__] = _object(annotation, definitions)
    return {"$ref": f"#/$defs/{annotation.__name__}"}


if __name__ == "__main__":
    write_whole(SCHEMA, json.dumps(schema(), indent=2) + "\n")
    print(SCHEMA)
