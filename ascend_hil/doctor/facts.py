"""Gathering facts. Each source is tried on its own, so one broken part does not hide the others."""

import contextlib
import importlib.metadata
import importlib.util
import os
import platform
import shutil
from collections.abc import Iterator
from pathlib import Path

from ascend_hil.doctor.hccl_files import absent_hccl_files
from ascend_hil.doctor.model import Facts, Verl
from ascend_hil.doctor.torch_child import ask_torch_npu
from ascend_hil.errors import HilError
from ascend_hil.files import MIB, read_text
from ascend_hil.node import cann, smi
from ascend_hil.node.probe import ascend_traces
from ascend_hil.node.smi_text import DcmiFailure, parse_info, soc_name_of

PASTE_LIMIT = 4 * MIB
_LISTENING = "0A"


def gather(from_smi: str | None) -> Facts:
    """From a pasted `npu-smi info` (`-` is standard input), or else from this node."""
    if from_smi is None:
        return facts_of_this_node()
    path = Path("/dev/stdin" if from_smi == "-" else from_smi)
    return facts_of_paste(read_text(path, "npu-smi output", PASTE_LIMIT), source=str(path))


def facts_of_paste(text: str, source: str = "the text") -> Facts:
    facts = Facts(live=False)
    facts.cann_version, facts.architecture = cann.toolkit_in(text)
    try:
        facts.smi = parse_info(text, source)
    except DcmiFailure as failure:
        facts.failures["npu-smi"] = failure
        return facts
    facts.driver_version = facts.smi.driver_version
    facts.soc_name = soc_name_of(facts.devices[0].name)
    return facts


def facts_of_this_node() -> Facts:
    facts = Facts(live=True, architecture=platform.machine(), environment=dict(os.environ))
    if not ascend_traces():
        facts.failures["no-ascend"] = HilError(
            "this machine has no trace of Ascend: no torch_npu, npu-smi, /dev/davinci* or CANN",
            "`pytest` will simulate A2, A3 and A5 here. To read another node's `npu-smi info`, use --from-smi FILE.",
        )
        return facts
    with _noting_failure(facts, "npu-smi"):
        facts.smi = smi.read_info()
        facts.driver_version = smi.driver_version(facts.smi)
    with _noting_failure(facts, "cann"):
        facts.cann_version = cann.cann_version()
    with _noting_failure(facts, "torch_npu"):
        _add_torch(facts)
    facts.simulated |= smi.simulated_profile() is not None
    if not facts.simulated:  # the simulated HCCL reads no file
        facts.absent_hccl_files = absent_hccl_files()
    facts.verl = installed_verl()
    facts.listening_ports = _listening_ports()
    with contextlib.suppress(OSError):
        facts.shm_free_mb = shutil.disk_usage("/dev/shm").free // MIB
    return facts


@contextlib.contextmanager
def _noting_failure(facts: Facts, topic: str) -> Iterator[None]:
    try:
        yield
    except HilError as error:
        facts.failures[topic] = error


def _add_torch(facts: Facts) -> None:
    facts.torch_version, facts.torch_npu_version = _installed_version("torch"), _installed_version("torch_npu")
    answer = ask_torch_npu()
    facts.torch_npu_version = answer.version
    facts.torch_device_count, facts.soc_name, facts.simulated = answer.device_count, answer.soc_name, answer.simulated


def _installed_version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def installed_verl() -> Verl:
    """Read, not imported: verl's own answer would initialise a device, which may be a colleague's."""
    spec = importlib.util.find_spec("verl")
    return verl_at(Path(spec.origin).parent) if spec and spec.origin else Verl()


def verl_at(package: Path) -> Verl:
    try:
        source = (package / "utils" / "device.py").read_text(errors="replace")
        version = (package / "version" / "version").read_text(errors="replace").strip()
    except OSError:
        return Verl()
    return Verl(version, "AscendHardwareVersion" in source, "ASCEND_VISIBLE_DEVICES" in source)


def _listening_ports() -> frozenset[int]:
    rows = []
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with contextlib.suppress(OSError):
            rows += [line.split() for line in Path(table).read_text().splitlines()[1:]]
    return frozenset(int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == _LISTENING)
