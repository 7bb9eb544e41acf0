import pytest

from ascend_hil.checks import Cause, Excuse, NotApplicable, RankModule
from ascend_hil.node.versions import is_built_for
from ascend_hil.subjects.pin_status import cann_mismatch

imports = RankModule("suites.stack.imports")


@pytest.mark.level("quick")
@pytest.mark.hardware  # the fake takes its version from torch
def test_torch_npu_is_built_for_this_torch(node, subject):
    """torch_npu works only with the torch release whose number it bears."""
    torch, torch_npu = subject.get("torch").version, node.torch_npu_version
    assert is_built_for(torch_npu, torch), f"torch_npu is {torch_npu}, but torch is {torch}"


@pytest.mark.level("quick")
@pytest.mark.hardware
def test_torch_npu_is_paired_with_this_cann(node):
    """CANN is of the release that the vendor pairs with this torch_npu."""
    mismatch = cann_mismatch(node.torch_npu_version, node.cann_version)
    assert not mismatch, mismatch


@pytest.mark.parametrize(
    ("package", "module"),
    [
        pytest.param("flash-linear-attention", "fla.ops.gated_delta_rule", id="flash-linear-attention"),
        # Slow to import, and the bridge imports it in every Megatron check.
        pytest.param("nvidia-modelopt", "modelopt.torch.quantization", id="modelopt", marks=pytest.mark.level("full")),
        pytest.param("qwen-vl-utils", "qwen_vl_utils", id="qwen-vl-utils"),
    ],
)
def test_package_that_qwen35_needs_imports(package, module, stack, report_differences, ranks, subject, measure):
    """Being installed is not enough: beside this torch_npu, the part that Qwen3.5 training uses must import."""
    if subject.get(package) is None:
        if stack.pin(package) is None:
            raise NotApplicable(
                f"{package} is absent, and stack {stack.name} does not list it",
                "Nothing needs doing.",
                Excuse(Cause.NOT_IN_STACK, package),
            )
        report_differences([f"{package} is absent"])
    measure.observe("file", ranks.run(imports.file_of, module)[0])
