"""Finding out what this node is. Real and simulated nodes go through the same code."""

import importlib
import importlib.util
import json
import os
import platform
import shutil
from pathlib import Path
from types import ModuleType

from ascend_hil.errors import HilError
from ascend_hil.node import cann, smi
from ascend_hil.node.generations import generation_of
from ascend_hil.node.mask import MASK_VARIABLE, visible_logical_ids
from ascend_hil.node.model import Device, Node

SIM_NODE_VARIABLE = "ASCEND_HIL_SIM_NODE"


def ascend_traces() -> list[str]:
    """Every sign that this is an Ascend node, working or not. Nothing is imported or run."""
    traces = ["torch_npu is installed"] if torch_npu_installed() else []
    if tool := shutil.which("npu-smi"):
        traces.append(f"npu-smi is at {tool}")
    if device_files := sorted(Path("/dev").glob("davinci*")):
        traces.append(f"{device_files[0]} exists")
    if home := cann.cann_home():
        traces.append(f"CANN is at {home}")
    return traces


def torch_npu_installed() -> bool:
    try:
        spec = importlib.util.find_spec("torch_npu")
    except ValueError:  # imported already, without a spec
        return True
    return spec is not None and spec.origin is not None  # a mere folder of that name has no origin


def probe_node() -> Node:
    """This node, or the first thing that is broken on it. It imports torch, but initialises no device."""
    torch_npu = import_torch_npu()
    info = smi.read_info()
    _require_a_visible_device(len(info.devices))
    soc_name = read_soc_name(torch_npu)
    profile = smi.simulated_profile()
    simulated = profile is not None or is_fake(torch_npu)
    return Node(
        generation=generation_of(soc_name),
        soc_name=soc_name,
        driver_version=smi.driver_version(info),
        cann_version=cann.cann_version(),
        torch_npu_version=str(torch_npu.__version__),
        architecture=platform.machine(),
        hostname=platform.node(),
        devices=info.devices,
        simulated=simulated,
        profile=(profile or _declared_profile()) if simulated else None,
    )


def list_devices() -> tuple[Device, ...]:
    """Every chip that npu-smi shows at this moment, whatever the mask."""
    return smi.read_info().devices


def smi_snapshot() -> str:
    """The text of `npu-smi info`, or of its failure, to keep beside a failed check."""
    try:
        status, output = smi.call_smi("info")
    except HilError as error:
        return f"{error}\n"
    return f"{output}npu-smi exited with status {status}.\n" if status else output


def import_torch_npu() -> ModuleType:
    try:
        return importlib.import_module("torch_npu")
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name in ("torch", "torch_npu"):
            remedy = "Use the Python of the vendor's image, or install the torch and torch_npu that match your CANN."
            raise HilError(f"{error.name} is not installed in this Python", remedy) from error
        cause = _first_cause(error)
        raise HilError(f"torch_npu cannot be imported: {cause}", _import_remedy(cause)) from error


def _import_remedy(cause: str) -> str:
    if "Two accelerators" in cause or "undefined symbol" in cause:
        return f"Install the CPU build of the torch release that torch_npu was built for. {cann.SET_ENV_REMEDY}"
    return cann.SET_ENV_REMEDY


def is_fake(torch_npu: ModuleType) -> bool:
    return vars(torch_npu).get("__ascend_hil_simulated__") is True


def read_soc_name(torch_npu: ModuleType) -> str:
    try:
        return str(torch_npu.npu.get_device_name(0))  # without an index, this call would initialise the device
    except Exception as error:
        remedy = "Check that /dev/davinci* are mounted, that this user may open them, and that CANN knows this chip."
        raise HilError(f"torch_npu cannot name device 0: {_first_cause(error)}", remedy) from error


def _require_a_visible_device(count: int) -> None:
    mask = os.environ.get(MASK_VARIABLE)
    if not visible_logical_ids(mask, count):
        raise HilError(
            f"{MASK_VARIABLE}={mask!r} leaves none of the {count} devices visible",
            f"Unset it, or list logical ids from 0 to {count - 1} in ascending order, with commas and no spaces.",
        )


def _first_cause(error: BaseException) -> str:
    """torch wraps the loader's message in "Failed to load the backend extension", which says nothing."""
    while error.__cause__ is not None:
        error = error.__cause__
    return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"


def _declared_profile() -> str | None:
    try:
        return str(json.loads(Path(os.environ[SIM_NODE_VARIABLE]).read_text())["profile"])
    except (KeyError, OSError, ValueError):
        return None
