"""`ascend-hil diff`: it only reports, so it exits 0 whatever changed."""

import argparse
from pathlib import Path

from ascend_hil.cli._options import add_output_options, emit
from ascend_hil.record.sources import open_run
from ascend_hil.report.diff import diff_document, diff_headline, diff_runs
from ascend_hil.validation import to_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", type=Path, metavar="OLD", help="a run folder or a packed archive")
    parser.add_argument("new", type=Path, metavar="NEW", help="the run to compare with it")
    add_output_options(parser)


def run(args: argparse.Namespace) -> int:
    diff = diff_runs(open_run(args.old), open_run(args.new))
    emit(args, diff_headline(diff), diff_document(diff), to_json(diff))
    return 0
