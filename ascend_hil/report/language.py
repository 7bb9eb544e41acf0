"""The languages of the pages. A catalogue in ascend_hil/report/locales maps English wording to its translation.

Whatever a catalogue lacks stays in English, as do ids, commands and the messages of failures.
"""

import functools
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Formatter

from ascend_hil import text

_HTML_TAGS = {"en": "en", "zh": "zh-Hans"}
LANGUAGES = tuple(_HTML_TAGS)


@dataclass(frozen=True)
class Language:
    code: str

    @property
    def html_tag(self) -> str:
        return _HTML_TAGS[self.code]

    def __call__(self, english: str, **values: object) -> str:
        """The report's own wording, with `values` in its {fields}."""
        return catalogue(self.code).get("page", {}).get(english, english).format(**values)

    def count(self, number: int, noun: str) -> str:
        wording = catalogue(self.code).get("counts", {}).get(noun)
        return wording.format(n=number) if wording else text.count(number, noun)

    def some(self, items: Sequence[str], limit: int) -> list[str]:
        """As `text.some`."""
        rest = len(items) - limit
        return list(items) if rest <= 1 else [*items[:limit], self("and {n} more", n=rest)]

    def phrase(self, english: str) -> str:
        """Text that arrives finished, from the gate or the record. A field named {phrase...} is translated in turn."""
        for table in ("phrases", "defects"):
            if translation := catalogue(self.code).get(table, {}).get(english):
                return translation
        for pattern, translation in _patterns(self.code):
            if found := pattern.match(english):
                values = found.groupdict()
                nested = {name: self.phrase(value) for name, value in values.items() if name.startswith("phrase")}
                return translation.format_map(values | nested)
        return english


ENGLISH = Language("en")


@functools.cache
def catalogue(code: str) -> dict[str, dict[str, str]]:
    files = sorted(Path(__file__).with_name("locales").glob(f"{code}/*.toml"))
    return {name: table for file in files for name, table in tomllib.loads(file.read_text(encoding="utf-8")).items()}


@functools.cache
def _patterns(code: str) -> list[tuple[re.Pattern[str], str]]:
    return [(_pattern(english), translation) for english, translation in catalogue(code).get("patterns", {}).items()]


def _pattern(english: str) -> re.Pattern[str]:
    """Each field ends at the first match of the text after it, so that a long input cannot make it backtrack."""
    pieces = [(re.escape(literal), name) for literal, name, _, _ in Formatter().parse(english)]
    after = [literal for literal, _ in pieces[1:]] + [""]
    names = [name for _, name in pieces if name]
    after[len(names) - 1] += r"\Z"
    fields = (f"(?>(?P<{name}>.{{1,600}}?){literal})" for name, literal in zip(names, after, strict=False))
    return re.compile(pieces[0][0] + "".join(fields))
