"""Dataclasses to plain data and back, with pydantic. Their annotations are the only description of a format."""

import dataclasses
import difflib
import functools
import reprlib
import typing
from collections.abc import Sequence
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails, SchemaValidator, to_jsonable_python

T = TypeVar("T")

# pydantic's own strict mode would also refuse a dict for a dataclass, and a list for a tuple.
_STRICTNESS: dict[str, dict[str, object]] = {
    "dataclass-args": {"extra_behavior": "forbid"},
    "float": {"strict": True, "allow_inf_nan": False},
    **{kind: {"strict": True} for kind in ("str", "int", "bool", "date")},
    **{kind: {"fail_fast": True} for kind in ("list", "tuple")},
}
_EXPECTED = {
    "string_type": "text",
    "int_type": "a whole number",
    "bool_type": "true or false",
    "date_type": "a date as YYYY-MM-DD",
    **dict.fromkeys(("float_type", "finite_number"), "a finite number"),
    **dict.fromkeys(("list_type", "tuple_type"), "a list"),
    **dict.fromkeys(("dict_type", "dataclass_type"), "a table"),
}
_UNKNOWN_KEY = "unexpected_keyword_argument"


class ShapeError(ValueError):
    """Data that does not fit its type. It names the place, as in `checks[3].outcome`."""

    def __init__(self, problem: str, place: str = "") -> None:
        super().__init__(problem, place)
        self.problem = problem
        self.place = place

    def __str__(self) -> str:
        return f"{self.place.lstrip('.')}: {self.problem}" if self.place else self.problem


def to_json(value: Any) -> Any:
    """Dicts, lists and scalars for any dataclass. NaN and infinity, which JSON lacks, become null."""
    return to_jsonable_python(value, inf_nan_mode="null")


def from_json(cls: type[T], data: Any) -> T:
    """Parsed JSON or TOML as a `cls`. A wrong type, an unknown key or a missing one raises ShapeError.

    So does a broken `Annotated` constraint, and a ValueError from a dataclass's `__post_init__`.
    """
    try:
        return typing.cast(T, _validator(typing.cast(Any, cls)).validate_python(data))
    except ValidationError as error:
        # A misspelt key is also a missing one, and the misspelling says more.
        first = min(error.errors(include_url=False), key=lambda details: details["type"] != _UNKNOWN_KEY)
        raise _explained(first, cls) from None


@functools.cache
def field_types(cls: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(cls)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls)}


@functools.cache
def _validator(cls: Any) -> SchemaValidator:
    return SchemaValidator(_strict(TypeAdapter(cls).core_schema))


def _strict(schema: Any) -> Any:
    if type(schema) is list:
        return [_strict(item) for item in schema]
    if type(schema) is not dict:
        return schema
    return {key: _strict(value) for key, value in schema.items()} | _STRICTNESS.get(str(schema.get("type")), {})


def _explained(error: ErrorDetails, cls: Any) -> ShapeError:
    kind, steps, context = error["type"], error["loc"], error.get("ctx", {})
    if kind == "missing":
        return ShapeError(f"the key '{steps[-1]}' is missing", _place(steps[:-1]))
    if kind == _UNKNOWN_KEY:
        hint = _hint(str(steps[-1]), _keys_at(cls, steps[:-1]))
        return ShapeError(f"unknown key {reprlib.repr(steps[-1])} ({hint})", _place(steps[:-1]))
    if isinstance(cause := context.get("error"), ShapeError):
        return ShapeError(cause.problem, _place([*steps, cause.place] if cause.place else steps))
    if kind == "value_error":
        return ShapeError(str(cause), _place(steps))
    if kind in ("enum", "literal_error"):
        expected = "expected one of " + context["expected"].replace("'", "").replace(" or ", ", ")
    else:
        expected = f"expected {_EXPECTED[kind]}" if kind in _EXPECTED else error["msg"][0].lower() + error["msg"][1:]
    return ShapeError(f"{expected}, found {reprlib.repr(error['input'])}", _place(steps))


def _place(steps: Sequence[int | str]) -> str:
    return "".join(f".{s[:100]}" if isinstance(s, str) and s.isidentifier() else f"[{reprlib.repr(s)}]" for s in steps)


def _keys_at(annotation: Any, steps: Sequence[int | str]) -> list[str]:
    """The fields of the dataclass that `steps` lead to."""
    if dataclasses.is_dataclass(annotation):
        fields = field_types(typing.cast(Any, annotation))
        return _keys_at(fields.get(str(steps[0])), steps[1:]) if steps else list(fields)
    rest = steps[1:] if typing.get_origin(annotation) in (list, tuple, dict) else steps
    return [key for argument in typing.get_args(annotation) for key in _keys_at(argument, rest)]


def _hint(key: str, known: list[str]) -> str:
    close = difflib.get_close_matches(key[:100].lower(), known, n=1)
    return f"did you mean '{close[0]}'?" if close else f"the keys are {', '.join(known)}"
