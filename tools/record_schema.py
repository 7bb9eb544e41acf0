"""Rewrite reports/run.schema.json from the record's types: `python -m tools.record_schema`."""

import json
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from ascend_hil import paths
from ascend_hil.files import write_whole
from ascend_hil.record.model import FORMAT, FORMAT_VERSION, Run

SCHEMA = paths.root() / "reports" / "run.schema.json"


class _WithoutFieldTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema() -> dict[str, Any]:
    run = TypeAdapter(Run).json_schema(schema_generator=_WithoutFieldTitles)
    for definition in (run, *run["$defs"].values()):
        if "properties" in definition:
            definition["additionalProperties"] = False  # as ascend_hil.validation reads it
    run["properties"] |= {"format": {"const": FORMAT}, "format_version": {"enum": list(range(1, FORMAT_VERSION + 1))}}
    run["required"] += ["format", "format_version"]
    about = {"title": "ascend-hil run record", "description": "docs/reference.md explains the main keys."}
    return {"$schema": GenerateJsonSchema.schema_dialect, **run, **about}


if __name__ == "__main__":
    write_whole(SCHEMA, json.dumps(schema(), indent=2) + "\n")
    print(SCHEMA)
