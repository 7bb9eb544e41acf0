"""Gathering facts: what the probe reads, and what else can break a job."""

import contextlib
import importlib.metadata
import os
import platform
import shutil
import sys
from pathlib import Path

from ascend_hil.doctor.model import COMPONENTS, Facts, Verl
from ascend_hil.doctor.pasted import facts_of_paste
from ascend_hil.doctor.software import absent_hccl_files
from ascend_hil.doctor.torch_child import ask_torch_npu
from ascend_hil.doctor.variables import harmless_environment
from ascend_hil.errors import HilError
from ascend_hil.files import MIB, read_text
from ascend_hil.node.probe import Readings, ascend_traces, read_node
from ascend_hil.subjects.lookup import Subjects
from ascend_hil.subjects.packages import locate
from ascend_hil.subjects.provenance import describe_subjects
from ascend_hil.subjects.requirements import unmet_by

PASTE_LIMIT = 4 * MIB
_LISTENING = "0A"
_PROBED = {"torch", "torch-npu"}


def gather(from_smi: str | None) -> Facts:
    """From a paste (`-` is standard input), or else from this node."""
    if from_smi is None:
        return facts_of_this_node()
    path = Path("/dev/stdin" if from_smi == "-" else from_smi)
    return facts_of_paste(read_text(path, "paste", PASTE_LIMIT), source=str(path))


def facts_of_this_node() -> Facts:
    facts = Facts(live=True, architecture=platform.machine(), environment=harmless_environment(os.environ))
    if not ascend_traces():
        facts.failures["no-ascend"] = HilError(
            "this machine has no trace of Ascend: no torch_npu, npu-smi, /dev/davinci* or CANN",
            "`pytest` will simulate A2, A3 and A5 here. To read another node's report, use --paste FILE.",
        )
        return facts
    _add_readings(facts, read_node(ask_torch_npu))
    if not facts.simulated:  # the simulated HCCL reads no file
        facts.absent_hccl_files = absent_hccl_files()
    facts.verl = installed_verl()
    subjects = describe_subjects(sys.path)
    facts.packages = {subject.name: subject for subject in subjects if subject.name in COMPONENTS.keys() - _PROBED}
    facts.unmet = unmet_by(Subjects(subjects, sys.path))
    facts.listening_ports = _listening_ports()
    with contextlib.suppress(OSError):
        facts.shm_free_mb = shutil.disk_usage("/dev/shm").free // MIB
    return facts


def _add_readings(facts: Facts, found: Readings) -> None:
    facts.smi, facts.driver_version, facts.cann_version = found.smi, found.driver_version, found.cann_version
    facts.failures, facts.simulated = found.failures, found.simulated
    facts.torch_version, facts.torch_npu_version = _installed_version("torch"), _installed_version("torch_npu")
    if answer := found.torch_npu:
        facts.torch_npu_version, facts.torch_device_count = answer.version, answer.device_count
        facts.soc_name = answer.soc_name


def _installed_version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def installed_verl() -> Verl:
    """Read, not imported: verl's own answer would initialise a device, which may be a colleague's."""
    package = locate("verl", sys.path)
    if package is None:
        return Verl()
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
