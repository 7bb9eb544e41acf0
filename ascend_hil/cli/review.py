"""`ascend-hil review`: exit 0 if every changed file was judged and nothing got worse since BASE, and else 1."""

import argparse
import re
from pathlib import Path

from ascend_hil.cli._options import add_output_options, emit
from ascend_hil.errors import HilError
from ascend_hil.files import temporary_folder, write_whole
from ascend_hil.lab.settings import package_folder
from ascend_hil.paths import cache_dir
from ascend_hil.plugin import allure, run_folder
from ascend_hil.ranks.processes import interrupt_on_signals
from ascend_hil.record.model import AREAS, LEVELS
from ascend_hil.record.review_rules import judge_review
from ascend_hil.record.store import save_run
from ascend_hil.report import review_output
from ascend_hil.report.document import Item, Section
from ascend_hil.report.index import write_index
from ascend_hil.review.checkout import Checkout
from ascend_hil.review.reviewer import Reviewer, ReviewRequest
from ascend_hil.review.runner import Runner

JUNIT_NAME = "junit.xml"
_AREAS = tuple(area for area in AREAS if area != "cluster")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("base", metavar="BASE", help="the commit to compare the working tree with, such as origin/main")
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument("--verl", metavar="PATH", help="a git checkout of verl")
    subject.add_argument("--slime", metavar="PATH", help="a git checkout of slime")
    add("--bisect", action="store_true", help="name the first bad commit of each breakage")
    add("--keep-going", action="store_true", help="after a breakage, also run the other checks of the same code")
    add("--level", default=LEVELS[-1], choices=LEVELS, help="choose only among the checks up to this level")
    add("--areas", default="", metavar="AREA,...", help=f"choose only among these: {', '.join(_AREAS)}")
    add("--run-dir", type=Path, metavar="DIR", help=f"where the record, the page and {JUNIT_NAME} go")
    add("-n", dest="workers", metavar="N", help="pytest's workers (default: one for each core, if the run is long)")
    add_output_options(parser)


def run(args: argparse.Namespace) -> int:
    interrupt_on_signals()
    subject = "slime" if args.verl is None else "verl"
    folder = package_folder(subject, getattr(args, subject))
    assert folder
    out = args.run_dir.expanduser().absolute() if args.run_dir else _new_run_folder(folder)
    request = ReviewRequest(
        Checkout(subject, folder), args.base, out, areas_in(args.areas), args.bisect, args.keep_going
    )
    with temporary_folder("ascend-hil-review-") as scratch:
        record = Reviewer(request, Runner(subject, scratch, args.level, args.workers)).review()
    assert record.review
    out.mkdir(exist_ok=True)  # pytest removes the folder of a run that it refuses
    save_run(record, out)
    allure.write_results(record, out)
    judgement = judge_review(record, record.review)
    write_whole(out / JUNIT_NAME, review_output.junit(record, record.review, judgement))
    blocks = [
        *review_output.document(record.review, judgement),
        Section("Report", [Item(str(write_index([record], out)))]),
    ]
    data = review_output.review_json(record, record.review, judgement) | {"folder": str(out)}
    emit(args, review_output.headline(record, record.review, judgement), blocks, data)
    return 0 if judgement.verdict.is_yes else 1


def areas_in(text: str) -> list[str]:
    areas = re.findall(r"[^\s,\uff0c]+", text.lower())
    if unknown := [area for area in areas if area not in _AREAS]:
        raise HilError(f"there is no area {unknown[0]!r} to review", f"Choose from {', '.join(_AREAS)}.")
    return areas


def _new_run_folder(checkout: Path) -> Path:
    runs = run_folder.RUNS.resolve()
    return (cache_dir("reviews") if runs.is_relative_to(checkout) else runs) / run_folder.new_run_id()
