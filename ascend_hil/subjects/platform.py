"""Whether a node's Python, CANN and torch_npu are those of a stack, and belong together."""

from packaging.specifiers import SpecifierSet

from ascend_hil.errors import Cause, Excuse, Unmet
from ascend_hil.node.versions import is_paired, paired_cann, release_of
from ascend_hil.subjects.stacks import StackPins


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
