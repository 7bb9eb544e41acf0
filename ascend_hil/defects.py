"""Known upstream defects, and whether a failure is one of them."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from ascend_hil.errors import HilError
from ascend_hil.files import read_toml
from ascend_hil.record.model import Defect, Subject
from ascend_hil.validation import ShapeError, from_json

SEVERITIES = ("silent", "crash")


@dataclass(frozen=True)
class KnownDefect:
    id: str
    title: str
    severity: str
    open: bool  # stack `current` or `pinned` still has it
    checks: tuple[str, ...]  # ids below suites/, in which only * is special
    signature: str  # a regular expression that the failure must contain
    affects: tuple[dict[str, str], ...]  # any of these; each maps packages to version ranges that must all hold
    workaround: str
    fixed_in: str | None = None
    link: str | None = None
    seen_in: str = "upstream"
    present_in_commits: tuple[str, ...] = ()
    absent_from_commits: tuple[str, ...] = ()
    stops_some_nodes: bool = False  # there it breaks other checks too, which still fail, since they showed nothing

    def shows_in(self, check_id: str) -> bool:
        return matches_id(self.checks, check_id)

    def explains(self, symptom: str) -> bool:
        return re.search(self.signature, symptom) is not None

    def present_in(self, subjects: Iterable[Subject]) -> bool | None:
        """None where a version is unknown."""
        by_name = {subject.name: subject for subject in subjects}
        answers = [self._all_hold(ranges, by_name) for ranges in self.affects]
        return True if True in answers else None if None in answers else False

    def _all_hold(self, ranges: Mapping[str, str], subjects: Mapping[str, Subject]) -> bool | None:
        answers = [self._holds(subjects.get(name), versions) for name, versions in ranges.items()]
        return False if False in answers else None if None in answers else True

    def _holds(self, subject: Subject | None, versions: str) -> bool | None:
        if subject is None:
            return None
        # A commit outranks a version: the transformers pin calls itself 5.3.0.dev0, before the release it mends.
        if subject.commit and subject.commit.startswith(self.absent_from_commits):
            return False
        if subject.commit and subject.commit.startswith(self.present_in_commits):
            return True
        try:
            version = Version(subject.version or "")
        except InvalidVersion:
            return None
        # A development version names no single state of the code.
        return None if version.is_devrelease else SpecifierSet(versions).contains(version, prereleases=True)

    def summary(self) -> Defect:
        return Defect(
            self.id, self.title, self.severity, self.open, self.workaround, self.fixed_in, self.link, self.seen_in
        )


def matches_id(globs: tuple[str, ...], check_id: str) -> bool:
    return _pattern(globs).fullmatch(check_id.removeprefix("suites/")) is not None


@functools.cache
def _pattern(globs: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(".*".join(map(re.escape, glob.split("*"))) for glob in globs))


def identify(
    defects: Iterable[KnownDefect], check_id: str, symptoms: Sequence[str], subjects: Sequence[Subject]
) -> KnownDefect | None:
    """The defect that explains every symptom. One more symptom makes it a different failure."""
    suspects = [d for d in defects if d.shows_in(check_id) and d.present_in(subjects) is not False]
    matches = [defect for defect in suspects if symptoms and all(map(defect.explains, symptoms))]
    # A release that has a mended defect must fail, even where an open one looks the same.
    return min(matches, key=lambda d: (d.present_in(subjects) is None, d.open), default=None)


def resembled(defects: Iterable[KnownDefect], symptom: str) -> KnownDefect | None:
    """A defect whose workaround is worth trying, though it does not excuse this check."""
    return next((defect for defect in defects if defect.stops_some_nodes and defect.explains(symptom)), None)


def predicted(defects: Iterable[KnownDefect], check_id: str, subjects: Sequence[Subject]) -> tuple[str, ...]:
    return tuple(d.id for d in defects if d.shows_in(check_id) and d.present_in(subjects))


def load_defects(suites: Path) -> tuple[KnownDefect, ...]:
    path = suites / "known_defects.toml"
    defects = []
    for number, entry in enumerate(read_toml(path, "known-defects file").get("defect", []), start=1):
        try:
            defects.append(_validated(from_json(KnownDefect, entry)))
        except (ShapeError, ValueError, re.error) as error:
            raise HilError(f"{path}, defect {number}: {error}", "Correct that entry.") from None
    return tuple(defects)


def _validated(defect: KnownDefect) -> KnownDefect:
    if defect.severity not in SEVERITIES:
        raise ValueError(f"severity must be one of {', '.join(SEVERITIES)}")
    if defect.explains(""):
        raise ValueError("the signature matches any failure")
    if not defect.open and not defect.fixed_in:
        raise ValueError("a defect that is not open needs fixed_in, the release to move to")
    for ranges in defect.affects:
        for versions in ranges.values():
            SpecifierSet(versions)
    return defect
