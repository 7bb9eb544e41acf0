import platform

import pytest

from ascend_hil.checks import Cause, Excuse, NotApplicable, NotCovered
from ascend_hil.subjects.pin_status import PinStatus, compare, platform_differences

pytestmark = pytest.mark.level("quick")

_SLIME = pytest.param("slime", marks=pytest.mark.optional("slime"))


@pytest.mark.parametrize("package", ["verl", "transformers", "megatron-core", "megatron-bridge", _SLIME])
def test_import_loads_the_pinned_package(package, stack, report_differences, subject, measure):
    """The copy that `import` loads has the stack's version or commit, and none of its files was edited."""
    pin, found = stack.pin(package), subject.get(package)
    if pin is None:
        raise NotApplicable(
            f"stack {stack.name} does not pin {package}", "Nothing needs doing.", Excuse(Cause.NOT_IN_STACK, package)
        )
    finding = compare(pin, found)
    measure.observe("verdict", finding.verdict)
    for fact in ("version", "commit", "location") if found else ():
        measure.observe(fact, getattr(found, fact) or "unknown")
    if finding.verdict is PinStatus.STAND_IN or (finding.verdict is PinStatus.ABSENT and pin.optional):
        cause = Cause.STAND_IN if finding.verdict is PinStatus.STAND_IN else Cause.SUBJECT_ABSENT
        raise NotCovered(
            str(finding),
            f"Run `make sim STACK={stack.name}` with GitHub in reach, or ASCEND_HIL_SOURCES.",
            Excuse(cause, package),
        )
    report_differences([] if finding.verdict is PinStatus.MATCHES else [str(finding)])


def test_image_holds_what_its_stack_lists(stack, report_differences, node, subject, measure):
    """Python, CANN and the vendor's packages are the stack's. Stacks `current` and `pinned` list only Python."""
    findings = [compare(pin, subject.get(pin.package)) for pin in stack.image]
    for finding in findings:
        measure.observe(finding.pin.package, finding)
    measure.observe("python", platform.python_version())
    differences = platform_differences(stack, platform.python_version(), node.cann_version)
    report_differences(differences + [str(each) for each in findings if each.verdict is not PinStatus.MATCHES])
