"""The table of `npu-smi info`, in each generation's layout. Power, temperature and bus ids are placeholders."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ascend_hil.errors import HilError
from ascend_hil.node.model import Device
from ascend_hil.node.profile_model import Profile


@dataclass(frozen=True)
class TableFormat:
    """The format strings fill the cells to the left of the health column, and those to its right."""

    upper_ids: str
    lower_ids: str
    process_ids: str
    headers: tuple[str, str, str]  # above those three
    widths: tuple[int, int, int] = (27, 15, 52)
    upper_usage: str = "{power:<12}{temperature:<18}0    / 0"
    lower_usage: str = "0           0    / 0          {used:<5}/ {total}"
    usage_headers: tuple[str, str] = (
        "Power(W)    Temp(C)           Hugepages-Usage(page)",
        "AICore(%)   Memory-Usage(MB)  HBM-Usage(MB)",
    )


A2 = TableFormat("{card:<5} {name}", "{chip}", "{card:<7} {chip}", ("NPU   Name", "Chip", "NPU     Chip"))
A3 = TableFormat(
    "{card:<5} {name}", "{chip:<5} {physical_id}", "{card:<7} {chip}", ("NPU   Name", "Chip  Phy-ID", "NPU     Chip")
)
A5 = TableFormat(
    "{card:<6} | {name}",
    "       |",
    "{card}",
    ("NPU ID | Name", "       |", "NPU ID"),
    widths=(27, 15, 53),
    upper_usage="{power:<12}{temperature:<18}0     / 0",
    lower_usage="0           0    / 0          {used:<6}/ {total}",
    usage_headers=(A2.usage_headers[0], "NPU Util(%) Memory-Usage(MB)  HBM-Usage(MB)"),
)
WITHOUT_HBM = TableFormat(
    "{card:<7} {name}",
    "{chip:<7} {physical_id}",
    "{card:<7} {chip}",
    ("NPU     Name", "Chip    Device", "NPU     Chip"),
    widths=(31, 17, 54),
    upper_usage="{power:<13}{temperature:<18}0     / 0",
    lower_usage="0            {used:<5}/ {total}",
    usage_headers=("Power(W)     Temp(C)           Hugepages-Usage(page)", "AICore(%)    Memory-Usage(MB)"),
)
_LAYOUTS = {
    "a2": A2,
    "a3": A3,
    "a5": A5,
    "other": A2,
}


def layout_of(profile: Profile) -> TableFormat:
    """Every answer of the fake npu-smi is made after this, so none is made for an unknown generation."""
    if profile.generation not in _LAYOUTS:
        cause = f"the simulated npu-smi does not model generation {profile.generation!r}"
        raise HilError(cause, "Add its layout and answers to mocks/node.")
    return WITHOUT_HBM if profile.soc_name.startswith("Ascend310") else _LAYOUTS[profile.generation]


def bus_id(device: Device) -> str:
    return f"0000:{(0x41 + device.physical_id) % 256:02X}:00.0"


def info_table(profile: Profile) -> str:
    layout = layout_of(profile)
    cards = [list(chips) for _, chips in itertools.groupby(profile.devices, key=lambda device: device.card)]
    lines = [*_header(profile.driver_version, layout), *_device_rows(cards, layout), *_process_rows(cards, layout)]
    return "\n".join(lines) + "\n"


def _header(version: str, layout: TableFormat) -> Iterator[str]:
    yield _rule("-", _whole(layout))
    yield _row([f"npu-smi {version:<24} Version: {version}"], _whole(layout))
    yield _rule("-", _device_columns(layout))
    yield _row([layout.headers[0], "Health", layout.usage_headers[0]], layout.widths)
    yield _row([layout.headers[1], "Bus-Id", layout.usage_headers[1]], layout.widths)
    yield _rule("=", _device_columns(layout))


def _device_rows(cards: list[list[Device]], layout: TableFormat) -> Iterator[str]:
    for card in cards:
        for device in card:
            if device is not card[0]:
                yield _rule("-", _whole(layout))
            power = "-" if device.chip else "95.0"  # a card's dies share one meter
            upper = layout.upper_usage.format(power=power, temperature=40)
            lower = layout.lower_usage.format(used=device.memory_used_mb, total=device.memory_total_mb)
            yield _row([layout.upper_ids.format_map(vars(device)), device.health, upper], layout.widths)
            yield _row([layout.lower_ids.format_map(vars(device)), bus_id(device), lower], layout.widths)
        yield _rule("=", _device_columns(layout))


def _process_rows(cards: list[list[Device]], layout: TableFormat) -> Iterator[str]:
    widths = (*layout.widths[:2], 26, layout.widths[2] - 27)
    yield _rule("-", layout.widths)
    yield _row([layout.headers[2], "Process id", "Process name", "Process memory(MB)"], widths)
    yield _rule("=", layout.widths)
    for card in cards:
        for device in card:
            for process in device.processes:
                memory = "NA" if process.memory_mb is None else str(process.memory_mb)
                yield _row(
                    [layout.process_ids.format_map(vars(device)), str(process.pid), process.name, memory], widths
                )
        if not any(device.processes for device in card):
            yield _row([f"No running processes found in NPU {card[0].card}"], _whole(layout))
        yield _rule("=", layout.widths)


def _whole(layout: TableFormat) -> tuple[int]:
    return (sum(layout.widths) + 2,)


def _device_columns(layout: TableFormat) -> tuple[int, ...]:
    return (8, 18, *layout.widths[1:]) if layout is A5 else layout.widths


def _row(cells: Sequence[str], widths: Sequence[int]) -> str:
    return "|" + "".join(f" {cell:<{width - 1}}|" for cell, width in zip(cells, widths, strict=True))


def _rule(stroke: str, widths: Sequence[int]) -> str:
    return "+" + "".join(f"{stroke * width}+" for width in widths)
