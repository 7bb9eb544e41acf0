import pytest

from ascend_hil.checks import Cause, Excuse, NotApplicable
from ascend_hil.ranks.failures import ImportFailed
from ascend_hil.rollout.launches import programs as rollout
from ascend_hil.subjects.megatron import MEGATRON
from ascend_hil.subjects.pin_status import PinStatus, compare
from ascend_hil.training.cases import megatron

VLLM = ("vllm", "vllm-ascend")


@pytest.mark.parametrize(
    ("packages", "programs"),
    [
        pytest.param(MEGATRON, megatron.programs, id="megatron", marks=pytest.mark.optional(*MEGATRON)),
        pytest.param(VLLM, rollout, id="vllm", marks=pytest.mark.optional(*VLLM)),
    ],
)
def test_verl_imports_what_it_needs_of_a_pinned_package(packages, programs, stack, report_differences, subject, ranks):
    """Other checks blame the installation for a failed import. With the stack's own releases, verl is to blame."""
    if unpinned := [name for name in packages if stack.pin(name) is None]:
        excuse = Excuse(Cause.NOT_IN_STACK, unpinned[0])
        raise NotApplicable(f"stack {stack.name} does not pin {unpinned[0]}", "Nothing needs doing.", excuse)
    findings = [compare(stack.pin(name), subject.get(name)) for name in packages]
    report_differences([str(each) for each in findings if each.verdict is not PinStatus.MATCHES])
    try:
        ranks.run(programs.of("suites.stack.imports").file_of, "verl")
    except ImportFailed as error:
        assert not error.origin.startswith("verl/"), f"in {error.origin}: {error.cause}"
        raise
