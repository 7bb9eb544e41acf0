"""The generations: their SoC names, and what differs between them. As a reference, it shares no rule with verl."""

import functools
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass

from ascend_hil.errors import HilError
from ascend_hil.paths import DATA


@dataclass(frozen=True, kw_only=True)
class Traits:
    """No field has a default, so a new generation must answer every question itself."""

    chips_per_card: int
    soc_versions: range  # SocVersion in torch_npu's NpuVariables.h
    smi_prints_model: bool  # `910B3`, and not only the family, as in `Ascend910`
    smi_takes_chip: bool  # its -c option
    ipc_has_floors: bool  # A5's drivers are numbered in a sequence of their own
    needs_hccl_files: bool  # see doctor/software.py
    has_float8: bool


OTHER = "other"  # no check runs on such a chip, but `doctor` and `record` read its node
TRAITS = {
    "a2": Traits(
        chips_per_card=1,
        soc_versions=range(220, 240),
        smi_prints_model=True,
        smi_takes_chip=True,
        ipc_has_floors=True,
        needs_hccl_files=False,
        has_float8=False,
    ),
    "a3": Traits(
        chips_per_card=2,
        soc_versions=range(250, 260),
        smi_prints_model=False,
        smi_takes_chip=True,
        ipc_has_floors=True,
        needs_hccl_files=False,
        has_float8=False,
    ),
    "a5": Traits(
        chips_per_card=1,
        soc_versions=range(260, 270),
        smi_prints_model=False,
        smi_takes_chip=False,
        ipc_has_floors=False,
        needs_hccl_files=True,
        has_float8=True,
    ),
    OTHER: Traits(
        chips_per_card=1,
        soc_versions=range(0),
        smi_prints_model=True,
        smi_takes_chip=True,
        ipc_has_floors=True,
        needs_hccl_files=False,
        has_float8=False,
    ),
}
GENERATIONS = tuple(name for name in TRAITS if name != OTHER)
_A5_PREFIX = "Ascend950"  # torch_npu itself takes any name with this prefix (NpuVariables.cpp)


@functools.cache
def soc_names() -> Mapping[str, str]:
    """Each name that the vendor defines, with its generation."""
    families = tomllib.loads((DATA / "soc_names.toml").read_text())
    return {name: family["generation"] for family in families.values() for name in family["names"]}


def generation_of(soc_name: str) -> str:
    """a2, a3, a5 or other, for a name from `torch.npu.get_device_name`."""
    return soc_names().get(soc_name, "a5" if soc_name.startswith(_A5_PREFIX) else OTHER)


def traits_of(generation: str) -> Traits:
    if generation not in TRAITS:
        raise HilError(
            f"generation {generation!r} is not described", "Add it to TRAITS in ascend_hil/node/generations.py."
        )
    return TRAITS[generation]


def smi_name_of(soc_name: str) -> str:
    """What npu-smi prints for a SoC: `910B3` on A2, a bare `Ascend910` on A3, `Ascend950DT` on A5."""
    if not traits_of(generation_of(soc_name)).smi_prints_model:
        return soc_name.partition("_")[0]
    return soc_name.removeprefix("Ascend") or "NA"
