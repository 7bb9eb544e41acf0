"""`ascend-hil gate`: exit 0 to ship, 1 for a failure or too little evidence."""

import argparse
import os
import shlex
import time
from collections.abc import Sequence
from pathlib import Path

from ascend_hil.cli._options import add_output_options, add_policy_options, chosen_policy, emit, shipped_recipes
from ascend_hil.errors import HilError
from ascend_hil.files import write_whole
from ascend_hil.gate.decide import Decision, decide, waiver_book
from ascend_hil.gate.drafts import Draft, draft_waivers, format_drafts
from ascend_hil.gate.must_pass import load_must_pass
from ascend_hil.record.sources import distinct, open_run
from ascend_hil.report.document import as_text
from ascend_hil.report.gate_output import (
    decision_document,
    decision_json,
    headline,
    runs_to_make,
    screen,
    waiver_warning,
)
from ascend_hil.text import count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", type=Path, metavar="RUN", help="a run folder or a packed archive")
    add_policy_options(parser, "release")
    add("--draft-waivers", type=Path, metavar="FILE", help="write the waivers that the verdict lacks to a new file")
    add("-v", "--verbose", action="store_true", help="print every finding, waiver and run, not one screen")
    add_output_options(parser)


def run(args: argparse.Namespace) -> int:
    policy = chosen_policy(args, "release")
    paths = distinct(args.runs)
    runs = [open_run(path) for path in paths]
    must_pass = load_must_pass(Path(policy.must_pass))
    now = time.time() if args.as_of is None else args.as_of
    base = open_run(args.base) if args.base else None
    previous = [open_run(path) for path in args.previous]
    shipped = shipped_recipes(args, policy, runs)
    waivers = waiver_book(policy, must_pass, now)
    decision = decide(runs, policy, must_pass, now, base, previous, shipped, waivers)
    steps = runs_to_make(decision, runs, paths)
    if args.draft_waivers:
        drafts, once_signed = draft_waivers(runs, policy, must_pass, now, base, previous, shipped)
        steps += _write_drafts(args.draft_waivers, drafts, once_signed)
    elif waivers.unwaived_symptoms or waivers.unwaived_gaps:
        steps.append("To accept a failure or a gap, draft its waiver: add --draft-waivers=FILE")
    blocks = decision_document(decision, runs, steps)
    text = as_text(headline(decision), blocks, whole=True) if args.verbose else screen(decision, steps)
    emit(args, headline(decision), blocks, decision_json(decision, runs) | {"next": steps}, text)
    return 0 if decision.verdict.is_yes else 1


def _write_drafts(path: Path, drafts: Sequence[Draft], once_signed: Decision) -> list[str]:
    """Returns the next steps."""
    if not drafts:
        why = "the verdict lacks none" if once_signed.verdict.is_yes else "no waiver can excuse what blocks"
        return [f"No waiver was drafted: {why}"]
    if os.path.lexists(path):
        raise HilError(f"{path} exists, and may hold signed waivers", "Give --draft-waivers a new file.")
    write_whole(path, format_drafts(drafts))
    option = f"--waivers={shlex.quote(str(path))}"
    return [
        f"Drafted {count(len(drafts), 'waiver')}. Fill in owner and reason, then add {option}",
        f"With all of them signed, the verdict would be: {once_signed.verdict.value}{waiver_warning(once_signed)}",
    ]
