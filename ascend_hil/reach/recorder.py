"""A pytest plugin that notes the marks which each check leaves. The checks must run one at a time."""

import json
import os
from collections.abc import Generator
from pathlib import Path

import pytest

from ascend_hil.plugin.state import EVIDENCE
from ascend_hil.reach.tracing import take_marks

MARKS_VARIABLE = "ASCEND_HIL_MARKS"
START = ""  # in place of a check's id: what ran before the first check


def notes_of(marks: Path) -> Path:
    return marks.with_suffix(".jsonl")


@pytest.hookimpl(wrapper=True)
def pytest_collection_finish() -> Generator[None]:
    yield
    _note(START, [])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    result = yield
    _note(item.nodeid, item.stash[EVIDENCE].shared_launches if EVIDENCE in item.stash else [])
    return result


def _note(check: str, launches: list[str]) -> None:
    marks = Path(os.environ[MARKS_VARIABLE])
    with notes_of(marks).open("a") as notes:
        print(json.dumps([check, launches, take_marks(marks)]), file=notes)
