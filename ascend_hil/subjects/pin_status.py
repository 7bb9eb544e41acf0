"""Whether the packages, Python and CANN are those that a stack pins, and whether CANN suits torch_npu."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from packaging.specifiers import SpecifierSet

from ascend_hil.errors import Cause, Excuse, Unmet
from ascend_hil.node.versions import is_paired, paired_cann, release_of
from ascend_hil.record.model import Stack, Subject
from ascend_hil.subjects.stacks import Pin, StackPins, known_stacks, stack_named
from ascend_hil.subjects.versions import parse_version


class PinStatus(StrEnum):
    MATCHES = "matches"
    DIFFERS = "differs"
    DIRTY = "dirty"
    UNVERIFIABLE = "unverifiable"
    STAND_IN = "stand-in"
    ABSENT = "absent"


@dataclass(frozen=True)
class PinComparison:
    pin: Pin
    subject: Subject | None
    verdict: PinStatus

    def __str__(self) -> str:
        name, subject = self.pin.package, self.subject
        if subject is None:
            return f"{name} is absent, and the stack pins {self.pin}"
        found = f"{name} {subject.version or 'of unknown version'}"
        if subject.commit:
            found += f" at commit {subject.commit[:9]}"
        return {
            PinStatus.MATCHES: f"{found} matches {self.pin}",
            PinStatus.DIFFERS: f"{found} differs from the pinned {self.pin}",
            PinStatus.DIRTY: f"{found} is dirty: its files were edited",
            PinStatus.UNVERIFIABLE: f"{found} is unverifiable: nothing shows whether it is {self.pin}",
            PinStatus.STAND_IN: f"{found} is a stand-in for {self.pin}",
        }[self.verdict]


def compare(pin: Pin, subject: Subject | None) -> PinComparison:
    if subject is None:
        return PinComparison(pin, None, PinStatus.ABSENT)
    verdict = _by_commit(pin, subject) if pin.commit else _by_version(pin, subject)
    if verdict is PinStatus.DIFFERS and subject.stand_in_for == pin.target:
        verdict = PinStatus.STAND_IN
    edited = subject.dirty and verdict is not PinStatus.DIFFERS
    return PinComparison(pin, subject, PinStatus.DIRTY if edited else verdict)


def differences(stack: StackPins, subjects: Sequence[Subject]) -> tuple[str, ...]:
    return tuple(str(finding) for finding in _findings(stack, subjects) if finding.verdict is not PinStatus.MATCHES)


def with_stand_ins(name: str | None, subjects: Sequence[Subject]) -> tuple[Subject, ...]:
    """Under a named stack, the release that it declares for a commit is a stand-in, whoever installed it."""
    pins = stack_named(name).pins if name else ()
    replaced: dict[tuple[str, str | None], str | None] = {
        (pin.package, pin.stand_in): pin.target for pin in pins if pin.stand_in
    }
    return tuple(
        replace(each, stand_in_for=replaced.get((each.name, each.version), each.stand_in_for)) for each in subjects
    )


def judge_stack(name: str | None, subjects: Sequence[Subject]) -> Stack:
    """The named stack, or else the closest one, with the ways in which the subjects differ from it."""
    if name is None:
        stack = min(known_stacks().values(), key=lambda known: _distance(known, subjects))
    else:
        stack = stack_named(name)
    return Stack(stack.name, enforced=name is not None, differences=differences(stack, subjects))


def platform_differences(stack: StackPins, python: str, cann: str) -> list[str]:
    differences = []
    if stack.python and not SpecifierSet(stack.python).contains(python, prereleases=True):
        differences.append(f"Python {python} differs from the pinned {stack.python.removeprefix('==')}")
    if stack.cann and release_of(cann) != release_of(stack.cann):
        differences.append(f"CANN {cann} differs from the pinned {stack.cann}")
    return differences


def cann_mismatch(torch_npu: str, cann: str) -> str | None:
    row = paired_cann(torch_npu)
    if row is None:
        raise Unmet(
            f"the vendor's table has no row for torch_npu {torch_npu}, so its pairing with CANN {cann} is unknown",
            "See COMPATIBILITY.en.md in https://github.com/Ascend/pytorch.",
            Excuse(Cause.NOT_IN_STACK, "torch-npu"),
        )
    if is_paired(torch_npu, cann):
        return None
    return f"CANN is {cann}, but the vendor pairs torch_npu {torch_npu} with {row[1]}"


def _distance(stack: StackPins, subjects: Sequence[Subject]) -> int:
    """Agreement counts for a stack, or the one that pins least would always be closest."""
    weights = {PinStatus.MATCHES: -1, PinStatus.DIRTY: -1, PinStatus.STAND_IN: -1, PinStatus.UNVERIFIABLE: 0}
    return sum(weights.get(finding.verdict, 1) for finding in _findings(stack, subjects))


def _findings(stack: StackPins, subjects: Sequence[Subject]) -> list[PinComparison]:
    by_name = {subject.name: subject for subject in subjects}
    return [compare(pin, by_name.get(pin.package)) for pin in (*stack.pins, *stack.image)]


def _by_commit(pin: Pin, subject: Subject) -> PinStatus:
    if subject.commit:
        return PinStatus.MATCHES if subject.commit == pin.commit else PinStatus.DIFFERS
    version = parse_version(subject.version)
    # A final release is not a commit between releases, but a build from source may be.
    return PinStatus.DIFFERS if version and not version.is_prerelease else PinStatus.UNVERIFIABLE


def _by_version(pin: Pin, subject: Subject) -> PinStatus:
    if not pin.versions:
        return PinStatus.MATCHES
    version = parse_version(subject.version)
    if version is None:
        return PinStatus.UNVERIFIABLE
    return PinStatus.MATCHES if SpecifierSet(pin.versions).contains(version, prereleases=True) else PinStatus.DIFFERS
