from collections.abc import Callable

import pytest

from ascend_hil.checks import Cause, Excuse, Measure, Subjects, Unmet
from ascend_hil.lab.settings import Settings
from ascend_hil.subjects.pin_status import judge_stack
from ascend_hil.subjects.stacks import StackPins, stack_named


@pytest.fixture
def stack(options: Settings, subject: Subjects, measure: Measure) -> StackPins:
    """The stack that --stack names, or else the closest one."""
    chosen = stack_named(judge_stack(options.stack, subject.recorded).name)
    measure.observe("stack", chosen.name)
    return chosen


@pytest.fixture
def report_differences(options: Settings, stack: StackPins) -> Callable[[list[str]], None]:
    """Differences fail under --stack. Without it they are only reported, but never as a pass."""

    def report(differences: list[str]) -> None:
        if not differences:
            return
        found = "; ".join(differences)
        if options.stack:
            raise AssertionError(f"{found}. Install what stack {stack.name} pins, or name another with --stack.")
        raise Unmet(
            f"{found} (the closest stack is {stack.name})",
            "Name a stack with --stack to enforce it.",
            Excuse(Cause.STACK_NOT_NAMED),
        )

    return report
