"""Whether vLLM and its Ascend plugin are installed, and belong together."""

from packaging.version import InvalidVersion, Version

from ascend_hil.errors import NotCovered, absent
from ascend_hil.record.model import Subject
from ascend_hil.subjects.lookup import Subjects
from ascend_hil.subjects.stacks import DEFAULT, stack_named

_VLLM, _PLUGIN = "vllm", "vllm-ascend"


def require_vllm(subjects: Subjects) -> None:
    """One reason, whichever package is absent."""
    if lacking := [name for name in (_VLLM, _PLUGIN) if subjects.get(name) is None]:
        remedy = f"Run `make sim`, or on a lab node: pip install {_known_pair()}"
        raise NotCovered(f"vLLM is not installed: no {' and no '.join(lacking)}", remedy, absent(lacking[0]))


def mismatch(subjects: Subjects) -> tuple[str, str] | None:
    """A cause and a remedy. A release of the plugin takes its number from the series of vLLM that it patches.

    See docs/source/community/versioning_policy.md in vllm-ascend. A build from a branch may follow a later vLLM.
    """
    vllm, plugin = (_release(subjects.get(name)) for name in (_VLLM, _PLUGIN))
    if vllm is None or plugin is None or vllm.release[:2] == plugin.release[:2]:
        return None
    series = f"{plugin.major}.{plugin.minor}"
    return (
        f"vllm-ascend {plugin} is made for vLLM {series}, and vLLM is {vllm}",
        f"Install the two from one series, as in: pip install {_known_pair()}",
    )


def _release(subject: Subject | None) -> Version | None:
    try:
        version = Version((subject and subject.version) or "")
    except InvalidVersion:
        return None
    return None if version.is_devrelease or not any(version.release) else version


def _known_pair() -> str:
    return " ".join(pin.package + pin.versions for pin in stack_named(DEFAULT).pins if pin.package in (_VLLM, _PLUGIN))
