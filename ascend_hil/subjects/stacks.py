"""The known stacks. Standard library only, because the installer reads them before there is a venv."""

import functools
import json
import sys
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ascend_hil.errors import HilError
from ascend_hil.paths import DATA

DEFAULT = "current"
SIMULATED_VERSION = "0+simulated"  # of a stand-in that comes with the simulated node

# In a venv's top folder: "NAME==VERSION" -> the pin whose place the installer gave that release there.
FALLBACKS_FILE = "ascend-hil-stand-ins.json"


@dataclass(frozen=True)
class Pin:
    """One package of a stack: a commit, or a range of versions."""

    package: str
    versions: str = ""  # a version specifier; empty admits any
    commit: str | None = None
    repository: str | None = None
    stand_in: str | None = None  # the release that is installed where the commit cannot be had
    optional: bool = False  # a run may lack it
    falls_back: tuple[str, ...] = ()  # without the commit, these stay as in the default stack, as stand-ins

    @property
    def target(self) -> str:
        """What a stand-in is said to stand in for."""
        return self.commit or self.versions.removeprefix("==")

    def __str__(self) -> str:
        return f"commit {self.commit[:9]}" if self.commit else self.target or "any version"


@dataclass(frozen=True)
class StackPins:
    name: str
    description: str
    pins: tuple[Pin, ...]  # the subjects, which any node can hold
    image: tuple[Pin, ...] = ()  # what only the vendor's image holds
    cann: str | None = None
    python: str | None = None
    simulated: dict[str, str] = field(default_factory=dict)  # releases that the installer takes for ranges

    def pin(self, package: str) -> Pin | None:
        return next((pin for pin in (*self.pins, *self.image) if pin.package == package), None)


@functools.cache
def known_stacks() -> dict[str, StackPins]:
    return {name: _stack(name, table) for name, table in _data()["stack"].items()}


def stack_named(name: str) -> StackPins:
    if name not in known_stacks():
        raise HilError(f"there is no stack named {name!r}", f"Choose one of: {', '.join(known_stacks())}.")
    return known_stacks()[name]


def pin_replaced_by(package: str, version: str | None) -> str | None:
    """The pin for which this release is a stand-in in this venv."""
    fallbacks = Path(sys.prefix, FALLBACKS_FILE)
    replaced: dict[str, str] = json.loads(fallbacks.read_text()) if fallbacks.is_file() else {}
    return replaced.get(f"{package}=={version}")


@functools.cache
def _data() -> dict[str, Any]:
    return tomllib.loads((DATA / "stacks.toml").read_text(encoding="utf-8"))


def _stack(name: str, table: dict[str, Any]) -> StackPins:
    return StackPins(
        name,
        table["description"],
        tuple(_pin(*entry) for entry in table["pins"].items()),
        tuple(_pin(*entry) for entry in table.get("image", {}).items()),
        table.get("cann"),
        table.get("python"),
        table.get("simulated", {}),
    )


def _pin(package: str, wanted: str) -> Pin:
    optional = package in _data()["optional"]
    if not wanted.startswith("git "):
        return Pin(package, wanted, optional=optional)
    commit = wanted.removeprefix("git ")
    about = _data()["commit"][commit]
    return Pin(
        package, "", commit, about["repository"], about.get("stand_in"), optional, tuple(about.get("falls_back", ()))
    )
