"""The languages of the pages. A catalogue in ascend_hil/report/locales maps English wording to its translation.

Whatever a catalogue lacks stays in English, as do ids and commands. A record holds only finished English text, such
as the message of a failure, which is translated only where a catalogue has that very text.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ascend_hil import text
from ascend_hil.files import read_own_toml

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
        """Text from the gate or the record. A `Phrase` is translated by its template, and any other text as a whole."""
        tables = catalogue(self.code)
        if isinstance(english, text.Phrase) and english.values:
            values = {k: self.phrase(v) if isinstance(v, text.Phrase) else v for k, v in english.values.items()}
            return tables.get("templates", {}).get(english.template, english.template).format(**values)
        return tables.get("phrases", {}).get(english) or tables.get("defects", {}).get(english) or english


ENGLISH = Language("en")


@functools.cache
def catalogue(code: str) -> dict[str, dict[str, str]]:
    files = sorted(Path(__file__).with_name("locales").glob(f"{code}/*.toml"))
    return {name: table for file in files for name, table in read_own_toml(file).items()}
