"""What `make rehearse` does: a lab's commands on the real torch_npu, and then an audit of the fake CANN's log."""

import argparse
import json
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ascend_hil.node.generations import GENERATIONS
from ascend_hil.record.model import DeviceUse
from ascend_hil.record.store import RECORD_NAME, load_run
from tools.runs import ASCEND_HIL, PYTEST

FOLDER = Path("build/rehearsal")
BOOKED = range(4, 8)  # not from 0, so that a process which ignores its mask opens another device
_PARTS = {"quick": ("{}", "--level=quick"), "standard": ("{} and (runtime or transfer)", "--level=standard")}

Event = dict[str, Any]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.rehearse", description=__doc__, allow_abbrev=False)
    parser.add_argument("--quick", action="store_true", help="only level quick, without all of runtime and transfer")
    parser.add_argument("--generation", action="append", choices=GENERATIONS, help="default: a5; may be repeated")
    args, for_pytest = parser.parse_known_args()
    problems: list[str] = []
    for generation in args.generation or ["a5"]:
        for part in ["quick"] if args.quick else _PARTS:
            problems += [f"{generation}, {part}: {problem}" for problem in _rehearse(generation, part, for_pytest)]
    print("\n".join(problems) or "The rehearsal passed: every device was opened within a lease. No NPU took part.")
    return 1 if problems else 0


def _rehearse(generation: str, part: str, for_pytest: Sequence[str]) -> Iterator[str]:
    folder = FOLDER / f"{generation}-{part}"
    log = folder.with_suffix(".jsonl")
    shutil.rmtree(folder, ignore_errors=True)
    FOLDER.mkdir(parents=True, exist_ok=True)
    log.write_text("")
    markers, level = _PARTS[part]
    simulate = [*ASCEND_HIL, "sim", generation, "--real-torch-npu", "--"]
    selection = ["-m", markers.format(generation), level, f"--devices={BOOKED[0]}-{BOOKED[-1]}", f"--run-dir={folder}"]
    command = [*simulate, *PYTEST, *selection, *for_pytest]
    status = subprocess.call(command, env=os.environ | {"ASCEND_HIL_CANN_LOG": str(log)})
    if not (folder / RECORD_NAME).exists():  # the command has said why
        raise SystemExit(status or 1)
    if status != 0:
        yield f"pytest ended with status {status}; see {folder}/index.html"
    leases = [use for check in load_run(folder).checks for use in check.device_uses]
    yield from audit([json.loads(line) for line in log.read_text().splitlines()], leases)


def audit(events: Sequence[Event], leases: Sequence[DeviceUse]) -> list[str]:
    openings = [event for event in events if event["event"] == "open"]
    gaps = sorted({event["what"] for event in events if event["event"] == "gap"})
    problems = [f"the fake CANN lacks {gap}" for gap in gaps]
    if not openings:
        problems.append("no process opened a device, so nothing was rehearsed")
    for opening in openings:
        if reason := _why_not_allowed(opening, leases):
            problems.append(f"process {opening['pid']} opened device {opening['device']}, {reason}")
    return problems


def _why_not_allowed(opening: Event, leases: Sequence[DeviceUse]) -> str | None:
    """Why this process was not allowed to open the device. A launch gives its ranks their lease as their mask."""
    device, mask = opening["device"], set(opening["mask"].split(","))
    if opening["rank"] == "unset":
        return "and is no rank"
    if device not in mask:
        return f"but its mask is {opening['mask']}"
    if not mask <= set(map(str, BOOKED)):
        return f"under the mask {opening['mask']}, which goes beyond the booked devices"
    time = opening["time"]
    is_fork_proof = all(time < lease.started for lease in leases)  # the record has only the checks' leases
    held = [set(map(str, lease.logical_ids)) for lease in leases if lease.started <= time <= lease.ended]
    if not is_fork_proof and not any(mask <= leased for leased in held):
        return f"under the mask {opening['mask']}, which no launch had leased at that time"
    return None


if __name__ == "__main__":
    raise SystemExit(main())
