"""Findings about the software: whether its releases belong together, and whether HCCL has its ports and files."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from ascend_hil.doctor.model import Facts, NodeProblem, exact_version, label_of
from ascend_hil.files import read_own_toml
from ascend_hil.node.cann import HOME_VARIABLE, SET_ENV_REMEDY
from ascend_hil.node.model import is_busy
from ascend_hil.node.versions import is_built_for, is_paired, paired_cann, pairings, release_of
from ascend_hil.paths import DATA
from ascend_hil.subjects.lookup import Subjects
from ascend_hil.subjects.requirements import vllm_mismatch
from ascend_hil.subjects.versions import in_range
from ascend_hil.validation import from_json

_PORT_VARIABLES = ("HCCL_HOST_SOCKET_PORT_RANGE", "HCCL_NPU_SOCKET_PORT_RANGE")
_DEFAULT_BASE_PORT = 60000
_HOST_PORTS = 32
_BY_SERIES = ("cann", "megatron-core")  # verl's own images take other patch releases of these
_SIMULATED = ("cann", "torch")
# The host's files that HCCL reads on A5. verl's documented `docker run` mounts none of them.
# Sources: hicann/hccl, docs/zh/user_guide/api_comm_impl.md; the A5 commands in vllm-ascend's installation guide.
ROOT_INFO = "/etc/hccl_rootinfo.json"
_ROOT_INFO_IN_THE_GUIDE = "/etc/hccl_rootInfo.json"
_FILES_ALSO_MOUNTED = ("/lib/route.conf", "/etc/hixlep", "/dev/ummu", "/dev/uburma")


@dataclass(frozen=True)
class CompanionTable:
    package: str
    source: str
    rows: dict[str, dict[str, str]]  # by the package's version: each companion's version, or its range


def cann_findings(facts: Facts) -> Iterator[NodeProblem]:
    if facts.live and facts.cann_version and not facts.environment.get(HOME_VARIABLE):
        yield NodeProblem("warning", "cann", f"CANN is installed, but {HOME_VARIABLE} is not set", SET_ENV_REMEDY)


def pairing_findings(facts: Facts) -> Iterator[NodeProblem]:
    torch, torch_npu = exact_version(facts.torch_version), exact_version(facts.torch_npu_version)
    if facts.simulated or torch_npu is None:
        return
    if torch and not is_built_for(torch_npu.public, torch.public):
        problem = f"torch_npu {torch_npu} is built for torch {torch_npu.base_version}, but torch is {torch}"
        yield NodeProblem("error", "pairing", problem, f"Install the CPU build of torch {torch_npu.base_version}.")
    elif facts.cann_version:
        yield from _cann_pairing(torch_npu, facts.cann_version)


def port_findings(facts: Facts) -> Iterator[NodeProblem]:
    """Two jobs on HCCL's default ports collide: https://github.com/vllm-project/vllm-ascend/issues/405"""
    host_range, device_range = (facts.environment.get(name) for name in _PORT_VARIABLES)
    base = facts.environment.get("HCCL_IF_BASE_PORT", "")
    first = int(base) if base.isdecimal() and len(base) < 6 else _DEFAULT_BASE_PORT
    taken = sorted(facts.listening_ports.intersection(range(first, first + _HOST_PORTS)))
    if taken and not host_range:
        problem = f"port {taken[0]}, which HCCL will want on this host, is taken"
    elif facts.live and any(map(is_busy, facts.visible)) and not (host_range and device_range):
        problem = "another job is running here, and a second one on HCCL's fixed ports may fail to bind them"
    else:
        return
    settings = " ".join(f"{name}=auto" for name in _PORT_VARIABLES)
    yield NodeProblem("warning", "hccl-ports", problem, f"For your own jobs, `export {settings}`.")


@functools.cache
def tables() -> tuple[CompanionTable, ...]:
    return tuple(from_json(CompanionTable, each) for each in read_own_toml(DATA / "companions.toml")["table"])


def companion_findings(facts: Facts) -> Iterator[NodeProblem]:
    versions = {name: version for name, version in facts.versions.items() if not version.endswith("+simulated")}
    if facts.simulated:
        versions = {name: version for name, version in versions.items() if name not in _SIMULATED}
    elif torch_npu := exact_version(facts.torch_npu_version):
        versions.setdefault("torch", torch_npu.base_version)
    unknown = []
    for package in dict.fromkeys(table.package for table in tables()):
        if package not in versions:
            continue
        if rows := _rows_for(package, versions[package]):
            yield from _wrong_companions(package, rows, versions)
        elif package == "vllm-ascend" and (other_series := vllm_mismatch(Subjects(facts.subjects, ()))):
            yield NodeProblem("warning", "pairing", *other_series)
        elif _companions_of(package) & versions.keys():
            unknown.append(f"{label_of(package)} {versions[package]}")
    if unknown:
        problem = f"no published table has a row for {' or '.join(unknown)}, so what goes with it was not judged"
        yield NodeProblem("note", "pairing", problem, "For a build from a branch, see that branch's requirements.")


def absent_hccl_files(root: Path = Path("/")) -> tuple[str, ...]:
    # Docker makes an empty folder where it is told to mount a file that the host lacks.
    has_root_info = any((root / name[1:]).is_file() for name in (ROOT_INFO, _ROOT_INFO_IN_THE_GUIDE))
    others = tuple(name for name in _FILES_ALSO_MOUNTED if not (root / name[1:]).exists())
    return others if has_root_info else (ROOT_INFO, *others)


def hccl_file_findings(facts: Facts) -> Iterator[NodeProblem]:
    if not facts.traits.needs_hccl_files or not facts.absent_hccl_files:
        return
    yield NodeProblem(
        "warning" if ROOT_INFO in facts.absent_hccl_files else "note",
        "hccl-files",
        f"HCCL on {facts.generation.upper()} may fail on two or more devices without these files: "
        f"{', '.join(facts.absent_hccl_files)}",
        "Mount those that the host has, with -v or --device. "
        f'`pytest -m "{facts.generation} and runtime" --level quick` shows whether HCCL works.',
    )


def _cann_pairing(torch_npu: Version, cann: str) -> Iterator[NodeProblem]:
    row = paired_cann(torch_npu.public)
    if is_paired(torch_npu.public, cann):
        return
    advised = _torch_npu_for(torch_npu.base_version, cann)
    if advised and torch_npu < advised:
        # https://github.com/vllm-project/vllm-ascend/issues/14166
        problem = f"torch_npu is {torch_npu}, but the vendor pairs CANN {cann} with {advised}"
        yield NodeProblem(
            "warning", "pairing", problem, f"Use an image with {advised}: an older one can lack operators."
        )
    elif row:
        problem = f"CANN is {cann}, but the vendor pairs torch_npu {torch_npu} with {row[1]}"
        yield NodeProblem("warning", "pairing", problem, f"If operators fail to load, use an image with CANN {row[1]}.")
    else:
        problem = f"the vendor's table has no row for torch_npu {torch_npu}, so its pairing with CANN is unknown"
        yield NodeProblem("note", "pairing", problem, "See COMPATIBILITY.en.md in https://github.com/Ascend/pytorch.")


def _torch_npu_for(torch: str, cann: str) -> Version | None:
    rows = pairings().items()
    return next((Version(n) for n, row in rows if row[0] == torch and release_of(row[1]) == release_of(cann)), None)


def _companions_of(package: str) -> set[str]:
    return {name for table in tables() if table.package == package for row in table.rows.values() for name in row}


def _rows_for(package: str, version: str) -> list[tuple[CompanionTable, dict[str, str]]]:
    found = exact_version(version)
    own = (table for table in tables() if table.package == package)
    return [(t, row) for t in own for key, row in t.rows.items() if found and Version(key) == Version(found.public)]


def _wrong_companions(
    package: str, rows: list[tuple[CompanionTable, dict[str, str]]], versions: dict[str, str]
) -> Iterator[NodeProblem]:
    """A companion is right if any source names it."""
    wrong: dict[str, str] = {}
    for name in dict.fromkeys(name for _, row in rows for name in row):
        wanted = list(dict.fromkeys(each for _, row in rows if name in row for each in row[name].split(" or ")))
        if name in versions and all(_differs(name, versions[name], each) for each in wanted):
            wrong[name] = f"{label_of(name)} {' or '.join(wanted)}, not {versions[name]}"
    if wrong:
        source = next(table.source for table, row in rows if row.keys() & wrong.keys())
        problem = f"{label_of(package)} {versions[package]} goes with {'; '.join(wrong.values())}"
        yield NodeProblem("warning", "pairing", problem, f"Use releases that are listed together in {source}")


def _differs(name: str, found: str, wanted: str) -> bool:
    """False where the version cannot tell: a build from a branch may be ahead of its number."""
    if name in _BY_SERIES:
        return found.split(".")[:2] != wanted.split(".")[:2]
    version = exact_version(found)
    if version is None or version.is_devrelease:
        return False
    if wanted[0].isdigit():
        return version.release[:3] != Version(wanted).release[:3]
    return in_range(version.public, wanted) is False
