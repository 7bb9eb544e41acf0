"""Whether this environment holds what a fault needs. A fault that cannot be tried is neither caught nor missed."""

from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement

from ascend_hil.errors import HilError
from ascend_hil.subjects.packages import MODULES, locate
from ascend_hil.subjects.provenance import describe

MOCKS = "mocks"  # a fault there stands for one in torch_npu, which cannot run without a device


def package_of(file: str) -> str:
    parts = Path(file).parts
    return ".".join(parts[:2] if parts[0] == "megatron" else parts[:1])  # megatron is a namespace of two packages


def why_not_covered(file: str, needs: Sequence[str] = ()) -> str | None:
    """Only the interpreter's own path counts, so a stand-in is never taken for the subject."""
    if package_of(file) != MOCKS and locate(package_of(file), []) is None:
        return f"{package_of(file)} is not installed"
    return next(filter(None, (_why_unmet(Requirement(need)) for need in needs)), None)


def _why_unmet(need: Requirement) -> str | None:
    if need.name not in MODULES:
        raise HilError(f"a fault needs {need.name}, which is no subject", f"Name one of: {', '.join(MODULES)}.")
    subject = describe(need.name, [])
    if subject is None:
        return f"{need.name} is not installed"
    if need.specifier and not (subject.version and need.specifier.contains(subject.version, prereleases=True)):
        return f"{need.name} is {subject.version or 'of no known version'}, and not {need.specifier}"
    return None
