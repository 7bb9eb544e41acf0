"""Small pieces of wording and layout that every output shares."""

import json
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Self

_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Phrase(str):
    """English text that keeps its template and values, so that a page can translate the template.

    A value is translated only if it is a Phrase too. Without values, braces have no meaning.
    """

    template: str
    values: dict[str, object]

    def __new__(cls, template: str, /, **values: object) -> Self:
        phrase = super().__new__(cls, template.format(**values) if values else template)
        phrase.template, phrase.values = template, values
        return phrase


def translatable(text: str) -> Phrase:
    """For a value that is our own wording, such as a defect's title."""
    return text if isinstance(text, Phrase) else Phrase(text)


def printable(text: str) -> str:
    """Without the control characters by which a log could redraw a terminal or reverse a line."""
    return _UNPRINTABLE.sub("\ufffd", _COLOUR_CODE.sub("", text).replace("\r\n", "\n"))


def one_line(text: str, width: int = 300) -> str:
    line = printable(" ".join(text[: width * 20].split()))
    return line if len(line) <= width else line[: width - 3] + "..."


def is_web_link(text: str) -> bool:
    return re.fullmatch(r"https?://[^\s<>\"'`]+", text) is not None


def figure(value: float | None) -> str:
    if value is None:
        return "not finite"
    return f"{value:.0f}" if value == int(value) and abs(value) < 1e12 else f"{value:.3g}"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def moment(seconds: float) -> str:
    try:
        return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M UTC")
    except (OverflowError, OSError, ValueError):
        return "an impossible time"


def some(items: Sequence[str], limit: int) -> list[str]:
    """The first few items, then a line that counts the rest."""
    if len(items) <= limit + 1:
        return list(items)
    return [*items[:limit], f"and {len(items) - limit} more"]


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def toml_value(value: object) -> str:
    """JSON's numbers, booleans, strings and flat lists are also TOML's."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {toml_value(item)}" for key, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)


def toml_list(key: str, items: Iterable[object], indent: str = "  ") -> list[str]:
    """With a line for each item."""
    return [f"{key} = [", *(f"{indent}{toml_value(item)}," for item in items), "]"]
