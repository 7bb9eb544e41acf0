"""Whether a package is the one that a stack pins."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from ascend_hil.record.model import Subject
from ascend_hil.stacks.catalogue import Pin, StackPins


class Verdict(StrEnum):
    MATCHES = "matches"
    DIFFERS = "differs"
    DIRTY = "dirty"
    UNVERIFIABLE = "unverifiable"
    STAND_IN = "stand-in"
    ABSENT = "absent"


@dataclass(frozen=True)
class Finding:
    pin: Pin
    subject: Subject | None
    verdict: Verdict

    def __str__(self) -> str:
        name, subject = self.pin.package, self.subject
        if subject is None:
            return f"{name} is absent, and the stack pins {self.pin}"
        found = f"{name} {subject.version or 'of unknown version'}"
        if subject.commit:
            found += f" at commit {subject.commit[:9]}"
        return {
            Verdict.MATCHES: f"{found} matches {self.pin}",
            Verdict.DIFFERS: f"{found} differs from the pinned {self.pin}",
            Verdict.DIRTY: f"{found} is dirty: its files were edited",
            Verdict.UNVERIFIABLE: f"{found} is unverifiable: nothing shows whether it is {self.pin}",
            Verdict.STAND_IN: f"{found} is a stand-in for {self.pin}",
        }[self.verdict]


def compare(pin: Pin, subject: Subject | None) -> Finding:
    if subject is None:
        return Finding(pin, None, Verdict.ABSENT)
    verdict = _by_commit(pin, subject) if pin.commit else _by_version(pin, subject)
    if verdict is Verdict.DIFFERS and subject.stand_in_for == pin.target:
        verdict = Verdict.STAND_IN
    edited = subject.dirty and verdict is not Verdict.DIFFERS
    return Finding(pin, subject, Verdict.DIRTY if edited else verdict)


def differences(stack: StackPins, subjects: Sequence[Subject]) -> tuple[str, ...]:
    return tuple(str(finding) for finding in _findings(stack, subjects) if finding.verdict is not Verdict.MATCHES)


def distance(stack: StackPins, subjects: Sequence[Subject]) -> int:
    """Agreement counts for a stack, or the one that pins least would always be closest."""
    weights = {Verdict.MATCHES: -1, Verdict.DIRTY: -1, Verdict.STAND_IN: -1, Verdict.UNVERIFIABLE: 0}
    return sum(weights.get(finding.verdict, 1) for finding in _findings(stack, subjects))


def _findings(stack: StackPins, subjects: Sequence[Subject]) -> list[Finding]:
    by_name = {subject.name: subject for subject in subjects}
    return [compare(pin, by_name.get(pin.package)) for pin in (*stack.pins, *stack.image)]


def _by_commit(pin: Pin, subject: Subject) -> Verdict:
    if subject.commit:
        return Verdict.MATCHES if subject.commit == pin.commit else Verdict.DIFFERS
    version = _parsed(subject.version)
    # A final release is not a commit between releases, but a build from source may be.
    return Verdict.DIFFERS if version and not version.is_prerelease else Verdict.UNVERIFIABLE


def _by_version(pin: Pin, subject: Subject) -> Verdict:
    if not pin.versions:
        return Verdict.MATCHES
    version = _parsed(subject.version)
    if version is None:
        return Verdict.UNVERIFIABLE
    return Verdict.MATCHES if SpecifierSet(pin.versions).contains(version, prereleases=True) else Verdict.DIFFERS


def _parsed(version: str | None) -> Version | None:
    try:
        return Version(version or "")
    except InvalidVersion:
        return None
