"""Finding out what this node is. Real and simulated nodes go through the same code."""

import contextlib
import ctypes
import importlib
import importlib.util
import json
import os
import platform
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

from ascend_hil.errors import HilError
from ascend_hil.node import cann, smi
from ascend_hil.node.generations import generation_of
from ascend_hil.node.mask import MASK_VARIABLE, visible_logical_ids
from ascend_hil.node.model import Device, Node
from ascend_hil.node.smi_text import SmiInfo

SIM_NODE_VARIABLE = "ASCEND_HIL_SIM_NODE"
_DEVICE_REMEDY = "Check that /dev/davinci* are mounted, that this user may open them, and that CANN knows this chip."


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


@dataclass(frozen=True)
class TorchNpuAnswer:
    version: str
    device_count: int
    soc_name: str | None  # None when no device is visible
    simulated: bool


@dataclass
class Readings:
    """None is a value that could not be had, and `failures` says why, by source."""

    torch_npu: TorchNpuAnswer | None = None
    smi: SmiInfo | None = None
    driver_version: str | None = None
    cann_version: str | None = None
    failures: dict[str, HilError] = field(default_factory=dict)

    @property
    def simulated(self) -> bool:
        return bool(self.torch_npu and self.torch_npu.simulated) or smi.simulated_profile() is not None


def read_torch_npu() -> TorchNpuAnswer:
    """It imports torch, but initialises no device."""
    torch_npu = import_torch_npu()
    count = torch_npu.npu.device_count()
    try:
        # Without an index, this call would initialise the device.
        soc_name = str(torch_npu.npu.get_device_name(0)) if count else None
    except Exception as error:
        raise HilError(f"torch_npu cannot name device 0: {_first_cause(error)}", _DEVICE_REMEDY) from error
    simulated = is_fake(torch_npu) or fake_cann() is not None
    return TorchNpuAnswer(str(torch_npu.__version__), count, soc_name, simulated)


def read_node(ask_torch_npu: Callable[[], TorchNpuAnswer] = read_torch_npu) -> Readings:
    """The one probe, of `doctor` and of a run. Each source is tried on its own, so a broken one hides no other."""
    found = Readings()
    with _noting_failure(found, "torch_npu"):
        found.torch_npu = ask_torch_npu()
    with _noting_failure(found, "npu-smi"):
        found.smi = smi.read_info()
        found.driver_version = smi.driver_version(found.smi)
    with _noting_failure(found, "cann"):
        found.cann_version = cann.cann_version()
    return found


@contextlib.contextmanager
def _noting_failure(found: Readings, source: str) -> Iterator[None]:
    try:
        yield
    except HilError as error:
        found.failures[source] = error


def probe_node() -> Node:
    """This node, or the first thing that is broken on it."""
    found = read_node()
    if not (found.torch_npu and found.smi and found.driver_version and found.cann_version):
        raise next(iter(found.failures.values()))
    _require_a_visible_device(len(found.smi.devices))
    if (soc_name := found.torch_npu.soc_name) is None:
        raise HilError("torch_npu sees no device, although npu-smi lists some", _DEVICE_REMEDY)
    return Node(
        generation=generation_of(soc_name),
        soc_name=soc_name,
        driver_version=found.driver_version,
        cann_version=found.cann_version,
        torch_npu_version=found.torch_npu.version,
        architecture=platform.machine(),
        hostname=platform.node(),
        devices=found.smi.devices,
        simulated=found.simulated,
        profile=(smi.simulated_profile() or _declared_profile()) if found.simulated else None,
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
        remedy = (
            f"{cann.SET_ENV_REMEDY} If it is loaded, install the CPU build of the torch that torch_npu is built for."
        )
        raise HilError(f"torch_npu cannot be imported: {_first_cause(error)}", remedy) from error


def is_fake(torch_npu: ModuleType) -> bool:
    return vars(torch_npu).get("__ascend_hil_simulated__") is True


def fake_cann() -> ctypes.CDLL | None:
    """The fake CANN, if this process has loaded it. The library itself says so, and no setting can change that."""
    try:
        library = ctypes.CDLL("libascendcl.so", os.RTLD_NOLOAD)
    except OSError:
        return None
    return library if hasattr(library, "fake_cann_gaps") else None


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
