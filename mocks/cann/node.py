"""What the fake CANN adds to a simulated node's files and variables."""

import os
from collections.abc import Mapping
from pathlib import Path

from ascend_hil.files import write_whole
from ascend_hil.node.profile_model import Profile
from ascend_hil.node.versions import ipc_expected

from .build import RUNTIME_LIBRARIES

LOG_VARIABLE = "ASCEND_HIL_CANN_LOG"
# By these, a folder of a real CANN or driver is known. The wheel must not find what the fake lacks there.
_REAL_LIBRARIES = ("libascend*.so", "libopapi*.so", "libatb.so", "libcust_opapi.so", "libdcmi.so")


def cann_variables(
    profile: Profile, folder: Path, cann_home: Path, libraries: Path, base: Mapping[str, str]
) -> dict[str, str]:
    write_whole(folder / "cann.txt", _description(profile))
    for part in ("opp", "runtime", "compiler"):  # the wheel looks for them as it is imported
        (cann_home / part).mkdir(exist_ok=True)
    others = [entry for entry in base.get("LD_LIBRARY_PATH", "").split(os.pathsep) if entry and not _is_cann(entry)]
    variables = {
        "LD_LIBRARY_PATH": os.pathsep.join([str(libraries), *others]),
        "ASCEND_OPP_PATH": str(cann_home / "opp"),
    }
    if base.get("ASCEND_CUSTOM_OPP_PATH"):  # the wheel loads real kernels from there
        variables["ASCEND_CUSTOM_OPP_PATH"] = ""
    if log := base.get(LOG_VARIABLE):
        variables[LOG_VARIABLE] = str(Path(log).absolute())  # ranks work in other folders
    return variables


def _description(profile: Profile) -> str:
    """In the order in which csrc/node.h reads it."""
    older_runtime, newer_runtime = RUNTIME_LIBRARIES
    lines = [
        profile.soc_name,
        newer_runtime if profile.generation == "a5" else older_runtime,
        profile.driver_version,
        profile.cann_version,
        int(ipc_expected(profile.generation, profile.driver_version, profile.cann_version)),
        *(f"{chip.memory_total_mb} {chip.memory_used_mb}" for chip in profile.chips),
    ]
    return "".join(f"{line}\n" for line in lines)


def _is_cann(entry: str) -> bool:
    return any(any(Path(entry).glob(pattern)) for pattern in _REAL_LIBRARIES)
