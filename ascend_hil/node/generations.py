"""The vendor's table of SoC names. It is the oracle for verl's classification, so it shares no rule with verl."""

import functools
import tomllib
from collections.abc import Mapping

from ascend_hil.paths import DATA

GENERATIONS = ("a2", "a3", "a5")
OTHER = "other"
_A5_PREFIX = "Ascend950"  # torch_npu itself takes any name with this prefix (NpuVariables.cpp)


@functools.cache
def soc_names() -> Mapping[str, str]:
    """Each name that the vendor defines, with its generation."""
    families = tomllib.loads((DATA / "soc_names.toml").read_text())
    return {name: family["generation"] for family in families.values() for name in family["names"]}


def generation_of(soc_name: str) -> str:
    """a2, a3, a5 or other, for a name from `torch.npu.get_device_name`."""
    return soc_names().get(soc_name, "a5" if soc_name.startswith(_A5_PREFIX) else OTHER)


def chips_per_card_of(generation: str) -> int:
    return 2 if generation == "a3" else 1


def smi_name_of(soc_name: str) -> str:
    """What npu-smi prints for a SoC: `910B3` on A2, a bare `Ascend910` on A3, `Ascend950DT` on A5."""
    if generation_of(soc_name) in ("a3", "a5"):
        return soc_name.partition("_")[0]
    return soc_name.removeprefix("Ascend") or "NA"
