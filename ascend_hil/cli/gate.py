"""`ascend-hil gate`: exit 0 to ship, 1 for a failure or too little evidence."""

import argparse
import time
from pathlib import Path

from ascend_hil.cli._options import add_output_options, add_policy_options, chosen_policy, emit
from ascend_hil.gate.decide import decide
from ascend_hil.gate.must_pass import load_must_pass
from ascend_hil.record.sources import distinct, open_run
from ascend_hil.report.gate_output import decision_document, decision_json, headline


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", type=Path, metavar="RUN", help="a run folder or a packed archive")
    add_policy_options(parser, "release")
    add("--base", type=Path, metavar="RUN", help="for a pull request: fail only on what this run did not have")
    add(
        "--previous",
        action="append",
        default=[],
        type=Path,
        metavar="RUN",
        help="a run of the last release, which must not regress",
    )
    add_output_options(parser)


def run(args: argparse.Namespace) -> int:
    policy = chosen_policy(args, "release")
    runs = [open_run(path) for path in distinct(args.runs)]
    decision = decide(
        runs,
        policy,
        load_must_pass(Path(policy.must_pass)),
        now=time.time() if args.as_of is None else args.as_of,
        base=open_run(args.base) if args.base else None,
        previous=[open_run(path) for path in args.previous],
    )
    emit(args, headline(decision), decision_document(decision, runs), decision_json(decision, runs))
    return 0 if decision.verdict.ships else 1
