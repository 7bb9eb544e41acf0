"""`ascend-hil defects`: it only reports, so it exits 0 whatever it finds."""

import argparse
import difflib
import json
from collections.abc import Sequence
from pathlib import Path

from ascend_hil.cli._options import add_language_option, print_to_pipe
from ascend_hil.defects import KnownDefect, load_defects
from ascend_hil.errors import HilError
from ascend_hil.lab.settings import Settings, package_folder
from ascend_hil.paths import root
from ascend_hil.record.model import Subject
from ascend_hil.record.sources import open_run
from ascend_hil.report.defects_output import detail_lines, list_lines
from ascend_hil.report.language import Language
from ascend_hil.subjects.provenance import describe_subjects
from ascend_hil.text import one_line
from ascend_hil.validation import to_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("id", nargs="?", metavar="ID", help="show this defect in full")
    stack = parser.add_mutually_exclusive_group()
    stack.add_argument("--run", type=Path, metavar="RUN", help="take the stack from this run folder or archive")
    stack.add_argument("--verl", metavar="PATH", help="the folder that holds verl (default: what is importable)")
    add("--all", action="store_true", help="also list the defects that this stack does not have")
    add("--json", action="store_true", help="print JSON")
    add_language_option(parser)


def run(args: argparse.Namespace) -> int:
    known, lang = load_defects(root() / "suites"), Language(args.lang)
    chosen = known if args.id is None else [_named(known, args.id)]
    subjects, seen = _stack(args)
    # A run that showed a defect outranks what the versions say.
    presence = [(defect, defect.id in seen or defect.present_where_installed(subjects)) for defect in chosen]
    shown = [(defect, present) for defect, present in presence if present is not False or args.all or args.id]
    if args.json:
        lines = [json.dumps([to_json(defect.summary()) | {"present": present} for defect, present in shown], indent=1)]
    elif args.id:
        lines = list(detail_lines(*shown[0], lang))
    else:
        lines = [*list_lines([(defect.summary(), present) for defect, present in shown], lang)]
        lines += _closing([defect for defect, present in presence if present is not False], subjects, lang)
    print_to_pipe("\n".join(lines))
    return 0


def _stack(args: argparse.Namespace) -> tuple[Sequence[Subject], set[str | None]]:
    """The packages, and the ids of the defects that a run showed."""
    if args.run:
        record = open_run(args.run)
        return record.subjects, {check.defect for check in record.checks}
    return describe_subjects(Settings(verl=package_folder("verl", args.verl)).search_path), set()


def _named(known: Sequence[KnownDefect], name: str) -> KnownDefect:
    by_id = {defect.id: defect for defect in known}
    wanted = one_line(name, 100).strip("`'\"").lower()
    if wanted in by_id:
        return by_id[wanted]
    close = [each for each in by_id if wanted and wanted in each][:5] or difflib.get_close_matches(wanted, by_id)
    remedy = f"Did you mean {' or '.join(close)}?" if close else "`ascend-hil defects --all` lists them."
    raise HilError(f"there is no known defect {wanted!r}", remedy)


def _closing(present: Sequence[KnownDefect], subjects: Sequence[Subject], lang: Language) -> list[str]:
    if not (verl := next((subject for subject in subjects if subject.name == "verl"), None)):
        return [
            lang("No verl was found, so this list is not complete. Name a stack with --verl or --run, or use --all.")
        ]
    totals = lang(
        "This stack (verl {version}) has {defects}; {silent} of them can silently change results.",
        version=one_line(verl.version or "?", 80),
        defects=lang.count(len(present), "known defect"),
        silent=sum(defect.summary().silent for defect in present),
    )
    return [totals, lang("One in full: ascend-hil defects ID. Those that your job meets: ascend-hil recipe --static.")]
