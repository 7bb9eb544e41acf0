"""Record dataclasses to plain JSON data and back. Their annotations are the only description of the format."""

import dataclasses
import difflib
import functools
import math
import reprlib
import types
import typing
from collections.abc import Callable
from datetime import date
from enum import Enum
from typing import Any, TypeVar

T = TypeVar("T")
_Decoder = Callable[[Any], Any]
_PLAIN = frozenset({str, int, bool, type(None)})
_NAMES = {
    str: "text",
    int: "a whole number",
    bool: "true or false",
    list: "a list",
    dict: "a table",
    date: "a date as YYYY-MM-DD",
}


class ShapeError(ValueError):
    """Data that does not fit its type. It names the place, as in `checks[3].outcome`."""

    def __init__(self, problem: str, place: str = "") -> None:
        super().__init__(problem, place)
        self.problem = problem
        self.place = place

    def inside(self, step: str) -> "ShapeError":
        return ShapeError(self.problem, step + self.place)

    def __str__(self) -> str:
        return f"{self.place.lstrip('.')}: {self.problem}" if self.place else self.problem


def to_json(value: Any) -> Any:
    """Dicts, lists and scalars for any record dataclass. NaN and infinity, which JSON lacks, become null."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, tuple | list):
        return [to_json(item) for item in value]
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, dict):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, str):
        return str(value)
    if isinstance(value, date):
        return value.isoformat()
    return {name: to_json(getattr(value, name)) for name in field_types(value.__class__)}


def from_json(cls: type[T], data: Any) -> T:
    """The inverse of `to_json`. A wrong type, an unknown key or a missing one raises ShapeError."""
    return typing.cast(T, _decoder(typing.cast(Any, cls))(data))


@functools.cache
def field_types(cls: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(cls)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls)}


def required_fields(cls: Any) -> list[str]:
    return [f.name for f in dataclasses.fields(cls) if f.default is f.default_factory is dataclasses.MISSING]


@functools.cache
def _decoder(annotation: Any) -> _Decoder:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):  # always `X | None`
        present = _decoder(arguments[0])
        return lambda data: None if data is None else present(data)
    if origin in (tuple, list):
        return functools.partial(_sequence, origin, _decoder(arguments[0]))
    if origin is dict:
        return functools.partial(_mapping, _decoder(arguments[1]))
    if hasattr(annotation, "__dataclass_fields__"):
        decoders = {name: _decoder(hint) for name, hint in field_types(annotation).items()}
        return functools.partial(_instance, annotation, decoders, required_fields(annotation))
    if issubclass(annotation, Enum):
        return functools.partial(_member, {member.value: member for member in annotation})
    return _number if annotation is float else functools.partial(_exactly, annotation)


def _exactly(kind: type, data: Any) -> Any:
    if type(data) is not kind:
        raise ShapeError(f"expected {_NAMES[kind]}, found {reprlib.repr(data)}")
    return data


def _number(data: Any) -> float:
    if type(data) is float and math.isfinite(data):
        return data
    if type(data) is int and data.bit_length() < 1000:
        return float(data)
    raise ShapeError(f"expected a finite number, found {reprlib.repr(data)}")


def _member(members: dict[str, Enum], data: Any) -> Enum:
    if type(data) is not str or data not in members:
        raise ShapeError(f"expected one of {', '.join(members)}, found {reprlib.repr(data)}")
    return members[data]


def _sequence(kind: type, decode: _Decoder, data: Any) -> Any:
    _exactly(list, data)
    items: list[Any] = []
    try:
        for item in data:
            items.append(decode(item))
    except ShapeError as error:
        raise error.inside(f"[{len(items)}]") from None
    return kind(items)


def _mapping(decode: _Decoder, data: Any) -> dict[str, Any]:
    _exactly(dict, data)
    values = {}
    for key, item in data.items():
        try:
            values[key] = decode(item)
        except ShapeError as error:
            raise error.inside(f"[{reprlib.repr(key)}]") from None
    return values


def _instance(cls: type, decoders: dict[str, _Decoder], required: list[str], data: Any) -> Any:
    _exactly(dict, data)
    values = {}
    for key, item in data.items():
        if key not in decoders:
            raise ShapeError(f"unknown key {reprlib.repr(key)} ({_hint(key, list(decoders))})")
        try:
            values[key] = decoders[key](item)
        except ShapeError as error:
            raise error.inside(f".{key}") from None
    for key in required:
        if key not in values:
            raise ShapeError(f"the key '{key}' is missing")
    return cls(**values)


def _hint(key: str, known: list[str]) -> str:
    close = difflib.get_close_matches(key[:100].lower(), known, n=1)
    return f"did you mean '{close[0]}'?" if close else f"the keys are {', '.join(known)}"
