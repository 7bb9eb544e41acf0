"""What verl says about the node."""

import importlib.util

from verl.utils import device

from ascend_hil.subjects.features import HARDWARE_VERSIONS, missing

if importlib.util.find_spec("verl.plugin"):
    from verl.plugin.platform.platform_npu import PlatformNPU

    _ipc_supported = PlatformNPU().is_ipc_supported
else:  # before platforms, the function itself held the rule
    _ipc_supported = device.is_support_ipc


def generations() -> dict[str, int]:
    """verl's names for the generations, with their numbers."""
    if not hasattr(device, "AscendHardwareVersion"):
        raise missing(HARDWARE_VERSIONS)
    return {member.name: int(member) for member in device.AscendHardwareVersion}


def generation() -> str:
    """A2, A3, A5, MAX_VERSION or NONE."""
    generations()
    return str(device.get_npu_versions()[0].name)


def versions() -> tuple[str, str]:
    """The driver's and CANN's."""
    driver, cann = device.get_npu_versions()[-2:]
    return driver, cann


def ipc_supported() -> bool:
    """The NPU platform's own answer."""
    return _ipc_supported()  # type: ignore[no-any-return]


def ipc_chosen() -> bool:
    """The answer that verl's weight transfer gets, from the platform that verl has detected."""
    return device.is_support_ipc()  # type: ignore[no-any-return]
