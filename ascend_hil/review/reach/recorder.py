"""A pytest plugin that notes the marks which each check leaves, and the reading of those notes."""

import json
import os
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from ascend_hil.plugin.state import EVIDENCE
from ascend_hil.record.model import Check
from ascend_hil.review.reach.probe import own_marks
from ascend_hil.review.reach.tracing import Line, Tracer, take_marks

MARKS_VARIABLE = "ASCEND_HIL_MARKS"
_START = ""  # in place of a check's id: what ran before the first check


@dataclass(frozen=True)
class Traced:
    check: Check  # its duration is at least that of each check that started a launch for it
    lines: set[Line]


def traces_of(checks: Sequence[Check], tracer: Tracer) -> list[Traced]:
    """A check has also run what ran in a launch that it shares."""
    files = tracer.marks.parent.glob(f"{tracer.marks.name}*.jsonl")
    notes = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    by_id = {check_id: (launches, tracer.lines(marks)) for check_id, launches, marks in notes}
    _, at_start = by_id.get(_START, ((), set()))
    in_servers = tracer.reached()  # under xdist. Ranks inherit these marks, and mocked cases do not
    starters: dict[str, Traced] = {}  # by the key of the shared launch
    traced: list[Traced] = []
    for check in sorted((check for check in checks if check.id in by_id), key=lambda check: check.started or 0):
        launches, lines = by_id[check.id]
        served_by = [starters[key] for key in launches if key in starters]
        seconds = max([check.duration, *(each.check.duration for each in served_by)])
        lines = lines.union(*(each.lines for each in served_by), at_start if lines else ())
        if check.needs.mocked:
            lines |= at_start | in_servers
        traced.append(Traced(replace(check, duration=seconds), lines))
        starters = dict.fromkeys(launches, traced[-1]) | starters
    return traced


@pytest.hookimpl(wrapper=True)
def pytest_collection_finish() -> Generator[None]:
    yield
    _note(_START, [])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    result = yield
    _note(item.nodeid, item.stash[EVIDENCE].shared_launches if EVIDENCE in item.stash else [])
    return result


def _note(check: str, launches: list[str]) -> None:
    marks = Path(os.environ[MARKS_VARIABLE])
    with Path(f"{own_marks(marks)}.jsonl").open("a") as notes:
        print(json.dumps([check, launches, take_marks(marks)]), file=notes)
