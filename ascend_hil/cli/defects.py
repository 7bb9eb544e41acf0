"""`ascend-hil defects`: it only prints, so it exits 0 whatever it finds, and changes no file."""

import argparse
import difflib
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from ascend_hil.cli._options import add_language_option, print_file, print_to_pipe
from ascend_hil.defects import KnownDefect, load_defects
from ascend_hil.defects.fixes import Patch, patch_for
from ascend_hil.defects.loading import reproducer_of
from ascend_hil.errors import HilError
from ascend_hil.lab.settings import Settings, package_folder
from ascend_hil.paths import root
from ascend_hil.record.model import Run, Subject
from ascend_hil.record.sources import open_run
from ascend_hil.report.defects_output import detail_lines, list_lines, upstream_report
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
    form = parser.add_mutually_exclusive_group().add_argument
    form("--json", action="store_true", help="print JSON")
    form("--reproducer", action="store_true", help="print the script that shows the defect ID")
    form("--issue", action="store_true", help="print a report of it for upstream, in Markdown")
    form("--patch", action="store_true", help="print its fix, as a diff against the installed copy")
    add_language_option(parser)


def run(args: argparse.Namespace) -> int:
    known = sorted(load_defects(root() / "suites"), key=lambda defect: defect.summary().rank)
    chosen = known if args.id is None else [_named(known, args.id)]
    search_path = Settings(verl=package_folder("verl", args.verl)).search_path
    record = open_run(args.run) if args.run else None
    if not (args.reproducer or args.issue or args.patch):
        print_to_pipe("\n".join(_description(args, chosen, record, search_path)))
    elif args.id is None:
        raise HilError("no defect was named", "Give its id too. `ascend-hil defects` lists them.")
    elif args.reproducer:
        print_file(_required_reproducer(chosen[0]))
    elif args.issue:
        print_file(_issue(chosen[0], record, search_path))
    elif record:
        raise HilError("a run does not hold the source that a patch needs", "Leave out --run, or use --verl=PATH.")
    else:
        patch = _patch(chosen[0], search_path)
        print_file(patch.diff)
        print(f"Nothing was changed. To apply this, run `patch -p1` in {' and '.join(patch.folders)}", file=sys.stderr)
    return 0


def _description(
    args: argparse.Namespace, chosen: Sequence[KnownDefect], record: Run | None, search_path: Sequence[str]
) -> list[str]:
    subjects, lang = record.subjects if record else describe_subjects(search_path), Language(args.lang)
    # A run that showed a defect outranks what the versions say.
    seen = {check.defect for check in record.checks} if record else set()
    presence = [(defect, defect.id in seen or defect.present_where_installed(subjects)) for defect in chosen]
    shown = [(defect, present) for defect, present in presence if present is not False or args.all or args.id]
    if args.json:
        return [json.dumps([_as_json(defect, present) for defect, present in shown], indent=1)]
    if args.id:
        return list(detail_lines(*shown[0], _reproducer(chosen[0]) is not None, lang))
    lines = list_lines([(defect.summary(), present) for defect, present in shown], lang)
    return [*lines, *_closing([defect for defect, present in presence if present is not False], subjects, lang)]


def _as_json(defect: KnownDefect, present: bool | None) -> dict[str, object]:
    return {
        **to_json(defect.summary()),
        "present": present,
        "has_reproducer": _reproducer(defect) is not None,
        "fix_made_for": defect.fix and defect.fix.made_for,
    }


def _reproducer(defect: KnownDefect) -> str | None:
    script = reproducer_of(defect, root() / "suites")
    return script.read_text(encoding="utf-8") if script else None


def _required_reproducer(defect: KnownDefect) -> str:
    if script := _reproducer(defect):
        return script
    raise HilError(f"{defect.id} has no reproducer", f"`ascend-hil defects {defect.id}` names the checks that show it.")


def _patch(defect: KnownDefect, search_path: Sequence[str]) -> Patch:
    if defect.fix is None:
        remedy = f"Move to {defect.fixed_in}." if defect.fixed_in else f"Use its workaround: {defect.workaround}"
        raise HilError(f"we have no fix for {defect.id}", remedy)
    return patch_for(defect.id, defect.fix, search_path)


def _issue(defect: KnownDefect, record: Run | None, search_path: Sequence[str]) -> str:
    if not defect.open:
        raise HilError(f"upstream has fixed {defect.id}, so there is nothing to file", f"Move to {defect.fixed_in}.")
    try:
        diff = _patch(defect, search_path).diff
    except HilError as error:
        diff = None
        if defect.fix:
            print(f"The report has no diff: {error}", file=sys.stderr)
    subjects = record.subjects if record else describe_subjects(search_path)
    return upstream_report(defect, subjects, _reproducer(defect), diff, record)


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
        silent=sum(defect.summary().changes_results for defect in present),
    )
    return [totals, lang("One in full: ascend-hil defects ID. Those that your job meets: ascend-hil recipe --static.")]
