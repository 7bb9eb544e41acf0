"""`ascend-hil diff`: it only reports, so it exits 0 whatever changed."""

import argparse
from pathlib import Path

from ascend_hil.cli._options import add_output_options, emit
from ascend_hil.record.sources import open_run
from ascend_hil.report.diff import Change, diff_runs
from ascend_hil.report.document import Item, Section
from ascend_hil.text import some
from ascend_hil.validation import to_json

_HEADINGS = {
    "new_failures": "New failures",
    "fake_was_wrong": "Where the fake was wrong",
    "limits_loosened": "Limits loosened",
    "removed": "Checks removed",
    "other_outcomes": "Other changes of outcome",
    "fixes": "Fixes",
    "drifted": "Measurements that drifted",
    "observations": "Observations that changed",
    "added": "Checks added",
    "stack": "Changes in the stack",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", type=Path, metavar="OLD", help="a run folder or a packed archive")
    parser.add_argument("new", type=Path, metavar="NEW", help="the run to compare with it")
    add_output_options(parser)


def run(args: argparse.Namespace) -> int:
    diff = diff_runs(open_run(args.old), open_run(args.new))
    found = {key: changes for key in _HEADINGS if (changes := getattr(diff, key))}
    sections = [Section(_HEADINGS[key], _items(key, changes)) for key, changes in found.items()]
    totals = ", ".join(f"{_HEADINGS[key].lower()} ({len(changes)})" for key, changes in found.items())
    emit(args, f"From {diff.old} to {diff.new}: {totals or 'nothing changed'}", sections, to_json(diff))
    return 0


def _items(key: str, changes: list[Change]) -> list[Item]:
    if key == "stack":
        return [Item(f"{change.name}: {change.text}") for change in changes]
    names: dict[str, list[str]] = {}
    for change in changes:
        names.setdefault(change.text, []).append(change.name)
    return [Item(text, some(ids, 10)) for text, ids in names.items()]
