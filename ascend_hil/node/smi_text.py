"""Parsing what npu-smi prints. Columns move between generations and releases, so each is found by its header."""

import dataclasses
import html
import itertools
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

from ascend_hil.errors import HilError
from ascend_hil.node.generations import OTHER, generation_of, soc_names
from ascend_hil.node.model import Device, Process

HEALTH_STATES = ("OK", "Warning", "Alarm", "Critical", "UNKNOWN")
DCMI_FAILURES = (-8005, -8020)
_MAX_DEVICES = 256

_NUMBER = r"[0-9]{1,10}"
_BANNER = re.compile(r"npu-smi\s+\S+\s+Version\s*:\s*([\w.+-]+)\s*\|")
_DCMI = re.compile(r"dcmi (?:module|model) initiali[sz]ed? failed.{0,80}?ret is (-?[0-9]{1,6})")
_USAGE = re.compile(rf"({_NUMBER}|NA|-) ?/ ?({_NUMBER}|NA|-)")
_SECOND_ID_HEADERS = ("Phy-ID", "Device")

# A colour code, also where its escape character was spelt out or lost on the way.
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|(?:\^\[|\\033|\\x1b|\\u001b|\\e|\u241b|\ufffd)?\[[0-9;]{0,20}m")
_INVISIBLE = re.compile("[\u200b-\u200f\u2060\ufeff\x00]")
_LINE_BREAK = re.compile(r"\r\n?|(?:\\r)?\\n|<br ?/?>")
_BORDER = re.compile(r"\+[-=][-=+]{5,}")
_MOST_BARS_IN_A_ROW = 12


@dataclass(frozen=True)
class SmiInfo:
    """One `npu-smi info`."""

    generation: str
    driver_version: str | None  # None when the banner was cut off
    devices: tuple[Device, ...]
    whole: bool  # the process table follows the devices, so none of them was cut off
    tables: int = 1  # how many such tables the text holds; the first is read


class DcmiFailure(HilError):
    """npu-smi cannot reach the driver. The cards are unavailable, which is not the same as absent."""

    def __init__(self, code: int) -> None:
        remedy = (
            "Another container holds them: wait for it, ask its owner, or have device sharing enabled."
            if code == -8020
            else "Check that no other container holds them, that /dev/davinci_manager, /dev/devmm_svm and "
            "/dev/hisi_hdc are mounted, and that this user may open them."
        )
        super().__init__(f"the cards are unavailable, not absent: npu-smi cannot initialise dcmi ({code})", remedy)
        self.code = code

    def __reduce__(self) -> tuple[type["DcmiFailure"], tuple[int]]:
        return DcmiFailure, (self.code,)  # it crosses from the probing child to its parent


class NoTable(HilError):
    """The text shows no device, though it may hold other facts."""

    def __init__(self, cause: str, remedy: str, begun: bool = False) -> None:
        super().__init__(cause, remedy)
        self.begun = begun  # a table's header is there


def raise_dcmi_failure(text: str) -> None:
    if failure := _DCMI.search(" ".join(text.split())):
        raise DcmiFailure(int(failure[1]))


def parse_info(text: str, source: str = "the text") -> SmiInfo:
    """Read `npu-smi info`, straight from the tool or as people paste it. A chip that is cut short is left out."""
    lines = [" ".join(line.split()) for line in paste_lines(text) if "|" in line]
    headers = [number for number, line in enumerate(lines) if _first_column(line)]
    for previous, start, end in zip([0, *headers], headers, [*headers[1:], len(lines)], strict=False):
        if info := _read_table(lines[previous:start], lines[start:end]):
            if len(info.devices) > _MAX_DEVICES:
                raise HilError(f"{source} lists more than {_MAX_DEVICES} devices", "Give the output of one node.")
            return dataclasses.replace(info, tables=len(headers))
    raise_dcmi_failure(text)
    fault = "ends before its first device" if headers else "holds no `npu-smi info` table"
    raise NoTable(f"{source} {fault}", "Give the whole output of `npu-smi info`, from its first line.", bool(headers))


def parse_fields(text: str) -> dict[str, str]:
    """The `Key : value` lines of a `-t board` or `-t health` answer. A line with no key continues the one above."""
    fields: dict[str, str] = {}
    key = ""
    for line in text.splitlines():
        name, colon, value = (part.strip() for part in line.partition(":"))
        if colon and name:
            key, fields[name] = name, value
        elif colon and key:
            fields[key] += f"; {value}"
    return fields


def soc_name_of(smi_name: str) -> str | None:
    """The SoC name, where npu-smi's name gives it away. On A3 and A5 it does not."""
    bare = smi_name.removeprefix("Ascend").strip()
    return next((name for name in (f"Ascend{bare}", bare) if name in soc_names()), None)


def paste_lines(text: str) -> list[str]:
    """Undoes what terminals, chat tools and issue trackers do to a table. A line may keep a log's prefix."""
    text = unicodedata.normalize("NFKC", html.unescape(_INVISIBLE.sub("", _COLOUR.sub("", text))))
    lines = _LINE_BREAK.sub("\n", text).replace("\\|", "|").replace("\u2502", "|").split("\n")
    lines = [line for line in lines if line]
    return [row for line in lines for row in (_unflatten(line) if line.count("|") > _MOST_BARS_IN_A_ROW else [line])]


def _first_column(line: str) -> int:
    """Where the table's header starts in this line, or 0. Before it is a log's prefix, which may hold bars too."""
    cells = [cell.strip() for cell in line.split("|")]
    before_health = cells[: cells.index("Health")] if "Health" in cells else []
    return next((n for n, cell in enumerate(before_health) if re.fullmatch(r"NPU( ID)?( Name)?", cell)), 0)


def _read_table(before: list[str], lines: list[str]) -> SmiInfo | None:
    first = _first_column(lines[0])
    # A row's last cell counts only when its closing bar is there: a number may have been cut in half.
    rows = [cells for line in lines if (cells := [cell.strip() for cell in line.split("|")[first:-1]])]
    processes_at = next((n for n, row in enumerate(rows) if "Process id" in row), len(rows))
    if processes_at < 2:
        return None
    processes = _processes(rows[processes_at:])
    devices: dict[tuple[int, int], Device] = {}
    for device in _devices(rows[:processes_at]):
        place = device.card, device.chip
        found = dataclasses.replace(device, logical_id=len(devices), processes=tuple(processes.get(place, ())))
        devices.setdefault(place, found)
    if not devices:
        return None
    versions = [banner[1] for line in before if (banner := _BANNER.search(line))]
    chips = tuple(devices.values())
    generation = _generation(chips[0].name, header=rows[0] + rows[1])
    return SmiInfo(generation, versions[-1] if versions else None, chips, whole=processes_at < len(rows))


def _devices(rows: list[list[str]]) -> Iterator[Device]:
    """Each chip takes two rows, under a header of two rows."""
    upper_header, lower_header = rows[:2]
    if "Health" not in upper_header or len(lower_header) != len(upper_header):
        return
    health = upper_header.index("Health")
    id_headers = " ".join(lower_header[:health]).split()
    usage_headers = re.findall(r"(HBM|Mem|Huge)", " ".join(lower_header[health:]))
    for upper, lower in itertools.pairwise(row for row in rows[2:] if len(row) == len(upper_header)):
        identity = re.fullmatch(rf"({_NUMBER}) (.+)", " ".join(upper[:health]))
        if not (identity and _is_health(upper[health]) and not _is_health(lower[health])):
            continue
        ids = zip(id_headers, " ".join(lower[:health]).split(), strict=False)
        card, named = int(identity[1]), {header: int(word) for header, word in ids if _is_id(word)}
        physical_id = next((named[header] for header in _SECOND_ID_HEADERS if header in named), card)
        used, total = _memory(usage_headers, " ".join(lower[health + 1 :]))
        yield Device(card, named.get("Chip", 0), physical_id, 0, identity[2], upper[health], used, total)


def _is_id(word: str) -> bool:
    return re.fullmatch(_NUMBER, word) is not None


def _is_health(cell: str) -> bool:
    """Beneath a chip's health is its bus id, or NA."""
    return cell.isalpha() and cell != "NA" and set(cell.lower()) != {"x"}


def _memory(headers: list[str], cell: str) -> tuple[int | None, int | None]:
    """HBM where the chip has it. The 310s have DDR only, and the first 910s have both."""
    pairs = _USAGE.findall(cell)
    usage = dict(zip(headers, pairs, strict=True)) if len(headers) == len(pairs) else {}
    for kind in ("HBM", "Mem"):
        used, total = usage.get(kind, ("NA", "0"))
        if total != "0":
            return (int(used) if used.isdigit() else None), (int(total) if total.isdigit() else None)
    return None, None


def _processes(rows: list[list[str]]) -> dict[tuple[int, int], list[Process]]:
    processes: dict[tuple[int, int], list[Process]] = {}
    for row in rows[1:]:
        cells = dict(zip(rows[0], row, strict=False))
        place, pid = re.fullmatch(rf"({_NUMBER})(?: ({_NUMBER}))?", row[0]), cells.get("Process id", "")
        if place and _is_id(pid) and len(row) >= min(len(rows[0]), 4):
            memory = cells.get("Process memory(MB)", "")
            process = Process(int(pid), cells.get("Process name", ""), int(memory) if _is_id(memory) else None)
            processes.setdefault((int(place[1]), int(place[2] or 0)), []).append(process)
    return processes


def _generation(smi_name: str, header: list[str]) -> str:
    bare = smi_name.removeprefix("Ascend").strip()
    if soc_name := soc_name_of(smi_name):
        return generation_of(soc_name)
    if bare.startswith("950"):
        return "a5"
    if re.match(r"(910B|A2G)[0-9]", bare):
        return "a2"
    if smi_name == "Ascend910" and "NPU ID" not in header:
        return "a3"
    if bare.startswith(("310", "350")):
        return OTHER
    # The name is masked or new to us, but A3 and A5 each have a layout of their own.
    return "a3" if "Chip Phy-ID" in header else "a5" if "NPU ID" in header else OTHER


def _unflatten(line: str) -> list[str]:
    """A table that was pasted outside a code block, and so was rendered as one line."""
    rows = []
    for block in _BORDER.split(line):
        cells: list[str] = []
        for cell in block.split("|")[1:]:
            if not cell.strip() and _may_end_a_row(cells):
                rows.append("|".join(["", *cells, ""]))
                cells = []
            else:
                cells.append(cell)
        rows += ["|".join(["", *cells]), "+------+"]
    return rows


def _may_end_a_row(cells: list[str]) -> bool:
    """Two kinds of blank cell lie inside a row: those that open A5's second line, and a nameless process's."""
    after_a_process_id = len(cells) == 2 and cells[1].strip().isdigit()
    return bool(cells) and bool(cells[-1].strip()) and not after_a_process_id
