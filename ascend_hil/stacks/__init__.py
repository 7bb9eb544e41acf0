"""Stacks: named sets of pinned packages, and how an environment compares with them."""

from collections.abc import Sequence
from dataclasses import replace

from ascend_hil.record.model import Stack, Subject
from ascend_hil.stacks.catalogue import known_stacks, stack_named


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
    # Imported here because it needs `packaging`, and the installer imports this package with none.
    from ascend_hil.stacks.verdicts import differences, distance

    if name is None:
        stack = min(known_stacks().values(), key=lambda known: distance(known, subjects))
    else:
        stack = stack_named(name)
    return Stack(stack.name, enforced=name is not None, differences=differences(stack, subjects))
