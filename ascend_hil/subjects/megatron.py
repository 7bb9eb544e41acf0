"""Whether Megatron is installed, and which bridge goes with the core that is.

MindSpeed for core 0.18 calls itself 0.12.1. No check has run on it, and by its source it cannot resume an optimizer in
either of verl's formats.
"""

from collections.abc import Sequence

from ascend_hil.errors import NotCovered, absent
from ascend_hil.record.model import Check, Subject
from ascend_hil.subjects.lookup import Subjects
from ascend_hil.subjects.stacks import Pin, stack_named
from ascend_hil.subjects.versions import series_of

_CORE, _BRIDGE = "megatron-core", "megatron-bridge"
MEGATRON = (_CORE, _BRIDGE)  # for `pytest.mark.optional`
_STACKS = ("current", "pinned")  # whose core and bridge are known to train Qwen3.5 together
_UNTRIED = ("megatron-adaptor", "mindspeed-ops", "mindspeed-bridge")  # they come with MindSpeed for core 0.18


def require_megatron(subjects: Subjects) -> None:
    """One reason, whichever package is absent."""
    if lacking := [name for name in MEGATRON if subjects.get(name) is None]:
        cause = f"Megatron is not installed: no {' and no '.join(lacking)}"
        raise NotCovered(cause, _remedy(subjects.get(_CORE)), absent(lacking[0]))


def untried_lines(checks: Sequence[Check], subjects: Sequence[Subject]) -> list[str]:
    """Said before the run, so that nobody takes the first result on these packages for a broken node."""
    found = [subject.name for subject in subjects if subject.name in _UNTRIED]
    if not found or not any(_BRIDGE in check.needs.optional for check in checks):
        return []
    return [
        f"ascend-hil: no Megatron check has yet run with {', '.join(found)}, which this stack has",
        "  a failure there may be the check's own: please report it, with `ascend-hil pack`",
    ]


def _remedy(core: Subject | None) -> str:
    """An image's core stays, because its MindSpeed is made for that release."""
    pairs = [{pin.package: pin for pin in stack_named(name).pins} for name in _STACKS]
    if core is None:
        return _install(pairs[0][_CORE], pairs[0][_BRIDGE])
    bridges = {series_of(pair[_CORE].target): pair[_BRIDGE] for pair in pairs}
    if bridge := bridges.get(series_of(core.version)):
        return _install(bridge)
    return (
        f"No bridge is known to train Qwen3.5 on {_CORE} {core.version or 'of unknown version'}: "
        f"use an image that has core {' or '.join(map(str, bridges))}."
    )


def _install(*pins: Pin) -> str:
    wanted = (f"git+{pin.repository}@{pin.commit}" if pin.commit else pin.package + pin.versions for pin in pins)
    return f"Run `make sim`, or on a lab node: pip install --no-deps --ignore-requires-python {' '.join(wanted)}"
