"""`ascend-hil gate`: exit 0 to ship, 1 for a failure or too little evidence."""

import argparse
import dataclasses
import time
from datetime import UTC, date, datetime
from pathlib import Path

from ascend_hil.cli._output import add_output_options, emit
from ascend_hil.gate.decide import decide
from ascend_hil.gate.must_pass import load_must_pass
from ascend_hil.gate.output import decision_document, decision_json, headline
from ascend_hil.gate.policy_files import load_policy
from ascend_hil.node.generations import GENERATIONS
from ascend_hil.record.sources import distinct, open_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", type=Path, metavar="RUN", help="a run folder or a packed archive")
    add("--policy", default="release", metavar="release|ci|FILE", help="what is required (default: release)")
    add("--waivers", action="append", default=[], type=Path, metavar="FILE", help="a TOML file of waivers")
    add("--generation", action="append", type=str.lower, choices=GENERATIONS, help="decide only for this one")
    add("--base", type=Path, metavar="RUN", help="for a pull request: fail only on what this run did not have")
    add("--previous", action="append", default=[], type=Path, metavar="RUN", help="a run whose limits must still hold")
    add("--as-of", type=day, metavar="YYYY-MM-DD", help="judge ages and expiries at the end of that day, in UTC")
    add_output_options(parser)


def day(text: str) -> float:
    return datetime.combine(date.fromisoformat(text), datetime.max.time().replace(microsecond=0), UTC).timestamp()


def run(args: argparse.Namespace) -> int:
    policy = load_policy(args.policy, args.waivers)
    if args.generation:
        policy = dataclasses.replace(policy, generations=tuple(sorted(set(args.generation))))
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
