"""Whether vllm-ascend, triton-ascend, MindSpeed and verl stand beside the releases that their makers name."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

from packaging.version import Version

from ascend_hil.defects.versions import in_range
from ascend_hil.doctor.components import exact, label_of
from ascend_hil.doctor.model import Facts, NodeProblem
from ascend_hil.files import read_own_toml
from ascend_hil.paths import DATA
from ascend_hil.subjects.lookup import Subjects
from ascend_hil.subjects.requirements import vllm_mismatch
from ascend_hil.validation import from_json

_BY_SERIES = ("cann", "megatron-core")  # verl's own images take other patch releases of these
_SIMULATED = ("cann", "torch")


@dataclass(frozen=True)
class CompanionTable:
    package: str
    source: str
    rows: dict[str, dict[str, str]]  # by the package's version: each companion's version, or its range


@functools.cache
def tables() -> tuple[CompanionTable, ...]:
    return tuple(from_json(CompanionTable, each) for each in read_own_toml(DATA / "companions.toml")["table"])


def companion_findings(facts: Facts) -> Iterator[NodeProblem]:
    versions = {name: version for name, version in facts.versions.items() if not version.endswith("+simulated")}
    if facts.simulated:
        versions = {name: version for name, version in versions.items() if name not in _SIMULATED}
    elif torch_npu := exact(facts.torch_npu_version):
        versions.setdefault("torch", torch_npu.base_version)
    unknown = []
    for package in dict.fromkeys(table.package for table in tables()):
        if package not in versions:
            continue
        if rows := _rows_for(package, versions[package]):
            yield from _differences(package, rows, versions)
        elif package == "vllm-ascend" and (other_series := vllm_mismatch(Subjects(facts.subjects, ()))):
            yield NodeProblem("warning", "pairing", *other_series)
        elif _companions_of(package) & versions.keys():
            unknown.append(f"{label_of(package)} {versions[package]}")
    if unknown:
        problem = f"no published table has a row for {' or '.join(unknown)}, so what goes with it was not judged"
        yield NodeProblem("note", "pairing", problem, "For a build from a branch, see that branch's requirements.")


def _companions_of(package: str) -> set[str]:
    return {name for table in tables() if table.package == package for row in table.rows.values() for name in row}


def _rows_for(package: str, version: str) -> list[tuple[CompanionTable, dict[str, str]]]:
    found = exact(version)
    own = (table for table in tables() if table.package == package)
    return [(t, row) for t in own for key, row in t.rows.items() if found and Version(key) == Version(found.public)]


def _differences(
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
    version = exact(found)
    if version is None or version.is_devrelease:
        return False
    if wanted[0].isdigit():
        return version.release[:3] != Version(wanted).release[:3]
    return in_range(version.public, wanted) is False
