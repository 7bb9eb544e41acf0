"""`ascend-hil doctor`: what this node is, whether it is ready, and what to fix."""

import argparse
import json

from ascend_hil.doctor.diagnosis import as_json, diagnose, is_ready
from ascend_hil.doctor.facts import gather
from ascend_hil.doctor.text import as_text

NOT_READY = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--paste",
        "--from-smi",
        dest="from_smi",
        metavar="FILE",
        help="read someone's report instead: `npu-smi info`, collect_env, `pip list` or versions; - is standard input",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    facts = gather(args.from_smi)
    findings = diagnose(facts)
    print(json.dumps(as_json(facts, findings), indent=2) if args.json else as_text(facts, findings))
    # Someone else's node is being read, not cleared for a run: that fails only when npu-smi failed there.
    succeeded = is_ready(facts, findings) if facts.live else not facts.failures
    return 0 if succeeded else NOT_READY
