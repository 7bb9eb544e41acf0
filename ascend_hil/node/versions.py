"""Ascend's version strings and the vendor's rules about them. As a reference for verl, it shares no code with verl."""

import functools
import tomllib
from typing import NamedTuple

from packaging.utils import canonicalize_version
from packaging.version import Version

from ascend_hil.errors import HilError
from ascend_hil.node.generations import traits_of
from ascend_hil.paths import DATA

# https://github.com/Ascend/pytorch, docs/zh/developer_notes/memory_management/memory_sharing_ipc.md
IPC_DRIVER_FLOOR = "25.3.RC1"
IPC_CANN_FLOOR = "8.3.RC1"


class Release(NamedTuple):
    """Orders as the vendor ships: 8.3.RC1, 8.3.RC2, 8.3.0, 8.3.1."""

    major: int
    minor: int
    final: bool
    number: int


def release_of(version: str) -> Release | None:
    """The release that a build belongs to: `25.3.rc1.2`, `9.0.0-beta.1` and `25.5.t3.b001` each count as theirs."""
    major, minor, third, *_ = [*version.strip().lower().replace("-", ".").split("."), "", ""]
    if not (_is_number(major) and _is_number(minor)):
        return None
    if third.startswith("rc") and _is_number(third[2:]):
        return Release(int(major), int(minor), False, int(third[2:]))
    return Release(int(major), int(minor), True, int(third) if _is_number(third) else 0)


def _is_number(word: str) -> bool:
    return word.isascii() and word.isdigit() and len(word) < 10


def at_least(version: str, floor: str) -> bool:
    release, least = release_of(version), release_of(floor)
    if release is None or least is None:
        unreadable = floor if release else version
        raise HilError(f"{unreadable!r} is not an Ascend version", "Expected a form such as 25.3.rc1 or 9.0.0.")
    return release >= least


def ipc_expected(generation: str, driver: str, cann: str) -> bool:
    """Whether verl should send weights by device IPC."""
    return not traits_of(generation).ipc_has_floors or (
        at_least(driver, IPC_DRIVER_FLOOR) and at_least(cann, IPC_CANN_FLOOR)
    )


def is_built_for(torch_npu: str, torch: str) -> bool:
    """torch_npu works only with the torch release whose number it bears."""
    return Version(torch_npu).release == Version(torch).release


def is_paired(torch_npu: str, cann: str) -> bool | None:
    """By major and minor number, because verl's own images take later patch releases of CANN. None if unknown."""
    row = paired_cann(torch_npu)
    return None if row is None else cann.split(".")[:2] == row[1].split(".")[:2]


def paired_cann(torch_npu_version: str) -> tuple[str, str] | None:
    """The (torch, CANN) that the vendor pairs with a torch_npu release, or None where its table has no row."""
    wanted = canonicalize_version(torch_npu_version.partition("+")[0])
    return next((row for version, row in pairings().items() if canonicalize_version(version) == wanted), None)


@functools.cache
def pairings() -> dict[str, tuple[str, str]]:
    rows = tomllib.loads((DATA / "pairings.toml").read_text())
    return {torch_npu: (row["torch"], row["cann"]) for torch_npu, row in rows.items()}
