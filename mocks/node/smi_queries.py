"""What npu-smi answers to `info -l`, `info -m`, `info -t board` and `info -t health`."""

from collections.abc import Iterator, Mapping, Sequence

from ascend_hil.node.model import Device
from ascend_hil.node.profile_model import Profile

from .smi_table import bus_id

_PCI_DEVICE_IDS = {
    "a2": "0xD802",
    "a3": "0xD803",
    "a5": "0xD806",
}


def card_list(profile: Profile) -> str:
    detail = {"Product Name": "NA"} if profile.generation == "a5" else {"Chip Count": profile.chips_per_card}
    cards = [_fields({"NPU ID": card, **detail}) for card in profile.cards]
    return "\n".join([_fields({"Total Count": len(cards)}), *cards])


def chip_map(profile: Profile) -> str:
    return "".join("\t" + " ".join(f"{cell:<30}" for cell in row).rstrip() + "\n" for row in _map_rows(profile))


def _map_rows(profile: Profile) -> Iterator[Sequence[object]]:
    devices = profile.devices
    if profile.generation == "a5":
        yield "NPU ID", "Slot ID", "Chip ID", "Chip Phy-ID", "Chip Name"
        yield from ((d.card, d.card, d.chip, d.physical_id, d.name) for d in devices)
        return
    a3 = profile.generation == "a3"
    yield "NPU ID", "Chip ID", "Chip Logic ID", *(["Chip Phy-ID"] if a3 else []), "Chip Name"
    for d in devices:
        yield d.card, d.chip, d.logical_id, *([d.physical_id, d.name] if a3 else [f"Ascend {d.name}"])
        if d.chip == profile.chips_per_card - 1:
            yield d.card, d.chip + 1, "-", *(["-"] if a3 else []), "Mcu"


def card_board(profile: Profile, chips: Sequence[Device]) -> str:
    """A5 has no `-c`, so it names its chip here."""
    names = {"NPU Name": profile.soc_name.partition("_")[2], "Chip Name": chips[0].name}
    return _fields(
        {
            "NPU ID": chips[0].card,
            "Product Name": "NA",
            **(names if profile.generation == "a5" else {}),
            "Manufacturer": "Huawei",
            "Software Version": profile.driver_version,
            "Firmware Version": "7.8.0.7.220",
            "Compatibility": "OK",
            "PCIe Bus Info": bus_id(chips[0]),
            "PCI Vendor ID": "0x19E5",
            "PCI Device ID": _PCI_DEVICE_IDS.get(profile.generation, "NA"),
            "Chip Count": len(chips),
        }
    )


def chip_board(profile: Profile, chip: Device) -> str:
    """With `-c` there is no Software Version."""
    names = {"Chip Type": "Ascend", "Chip Name": chip.name}
    if profile.generation == "a3":
        names = {"NPU Name": profile.soc_name.partition("_")[2], "Chip Name": chip.name}
    return _fields({"NPU ID": chip.card, "Chip ID": chip.chip, **names, "PCIe Bus Info": bus_id(chip)})


def health(profile: Profile, chip: Device) -> str:
    state = {"NPU ID": chip.card, "Health": chip.health}
    if profile.generation != "a5":
        state = {"Health Status": chip.health}
    return _fields({**state, "Error Code": "NA", "Error Information": "NA"})


def _fields(fields: Mapping[str, object]) -> str:
    return "".join([f"\t{key:<31}: {value}\n" for key, value in fields.items()])
