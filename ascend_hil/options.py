"""Which of verl's options the checks cover. data/options.toml is the table, and docs/developing.md explains it."""

import functools
from dataclasses import dataclass, field
from enum import StrEnum

from ascend_hil.files import read_own_toml
from ascend_hil.paths import DATA
from ascend_hil.validation import from_json

# How a varied option is seen to take effect, where no single check is named.
RESULT, OPERATIONS, NOT_SHOWN = "result", "operations", "not_shown"


class OptionCoverage(StrEnum):
    VARIED = "varied"
    IGNORED = "ignored"  # verl accepts it and does nothing, which is a known defect
    NO_EFFECT = "no_effect"  # on results
    NOT_COVERED = "not_covered"


@dataclass(frozen=True)
class Option:
    section: str
    field: str  # ending in `*`, it stands for every key below that has no entry of its own
    coverage: OptionCoverage
    reason: str  # for a varied option, what shows its effect; for an ignored one, the defect's id

    @property
    def name(self) -> str:
        return f"{self.section}.{self.field}"


@dataclass(frozen=True)
class OptionTable:
    options: tuple[Option, ...]
    places: dict[str, tuple[str, ...]]  # by section, the keys of verl's config under which it appears

    def find(self, key: str) -> Option | None:
        """The entry for a whole key, such as `actor_rollout_ref.actor.optim.lr`. None for one that is unclassified."""
        if key in self._by_key:
            return self._by_key[key]
        return next((option for prefix, option in self._by_prefix if f"{key}.".startswith(prefix)), None)

    @functools.cached_property
    def _by_key(self) -> dict[str, Option]:
        """Where two sections have a key, the first one's entry counts."""
        return {key: option for key, option in reversed(self._entries()) if not key.endswith("*")}

    @functools.cached_property
    def _by_prefix(self) -> list[tuple[str, Option]]:
        """The longest first."""
        found = [(key.removesuffix("*"), option) for key, option in self._entries() if key.endswith("*")]
        return sorted(found, key=lambda entry: -len(entry[0]))

    def _entries(self) -> list[tuple[str, Option]]:
        places = ((place, option) for option in self.options for place in self.places[option.section])
        return [(f"{place}.{option.field}".removeprefix("."), option) for place, option in places]


@dataclass(frozen=True)
class _Section:
    """Each class holds lists of fields, by their reason."""

    at: tuple[str, ...]
    varied: dict[str, list[str]] = field(default_factory=dict)
    ignored: dict[str, list[str]] = field(default_factory=dict)
    no_effect: dict[str, list[str]] = field(default_factory=dict)
    not_covered: dict[str, list[str]] = field(default_factory=dict)


@functools.cache
def load_options() -> OptionTable:
    sections = from_json(dict[str, _Section], read_own_toml(DATA / "options.toml"))
    options = tuple(
        Option(name, each, coverage, reason)
        for name, section in sections.items()
        for coverage in OptionCoverage
        for reason, fields in getattr(section, coverage).items()
        for each in fields
    )
    return OptionTable(options, {name: section.at for name, section in sections.items()})
