"""`python -m tools.faults [planted | regressions | mutants] ...`: try the checks on faults of one kind.

It exits with 1 if a run breaks, or if a fault is missed and its list does not say why. The subjects are those of the
interpreter that runs this. A fault that needs another subject is not covered.
"""

import argparse
import sys
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.node.generations import GENERATIONS
from ascend_hil.record.model import LEVELS
from tools.faults import mutants, planted, regressions
from tools.faults.trials import TrialOutcome, TrialResult, table, try_all


def main() -> int:
    args = _parse(sys.argv[1:])
    try:
        if args.kind == "regressions" and args.unlisted:
            commits = regressions.unlisted(args.clone)
            print("\n".join(f"{commit.id[:9]} {commit.title}" for commit in commits) or "The list is complete.")
            return 1 if commits else 0
        results = _results(args)
    except HilError as error:
        print(error, file=sys.stderr)
        return 2
    print(f"\n{table(results)}")
    return 1 if any(result.outcome in (TrialOutcome.MISSED, TrialOutcome.ERROR) for result in results) else 0


def _results(args: argparse.Namespace) -> list[TrialResult]:
    if args.kind == "planted":
        return try_all(planted.trials(args.names, args.sample, args.seed), args.jobs)
    if args.kind == "mutants":
        return try_all(mutants.trials(args.areas, args.count, args.seed, args.jobs), args.jobs)
    replay = regressions.Regressions(args.generation, args.level, args.likeliest_only)
    return replay.results(args.clone, args.commits, args.jobs)


def _parse(arguments: list[str]) -> argparse.Namespace:
    kind = arguments.pop(0) if arguments and arguments[0] in ("planted", "regressions", "mutants") else "planted"
    parser = argparse.ArgumentParser(prog=f"python -m tools.faults {kind}", description=__doc__)
    parser.set_defaults(kind=kind)
    add = parser.add_argument
    if kind == "planted":
        add("names", nargs="*", help="areas, packages, fault ids, or 'defects' for those that name one (default: all)")
        add("--sample", type=_count, metavar="N", help="only N faults of each area, of those that can run")
        add("--seed", type=int, default=0)
    elif kind == "mutants":
        add("areas", nargs="*", metavar="AREA", help="default: all in mutants.toml")
        add("--count", type=_count, default=20, help="mutants for each area (default: 20)")
        add("--seed", type=int, default=0)
    else:
        add("clone", type=Path, help="a clone of verl, with its history")
        add("commits", nargs="*", help="any of its commits (default: those in regressions.toml)")
        add("--generation", choices=GENERATIONS, default="a5")
        add("--level", choices=LEVELS, default="standard")
        add("--likeliest-only", action="store_true", help="give up after the likeliest area")
        add("--unlisted", action="store_true", help="only name the fixes that regressions.toml should list")
    add("--jobs", type=int, default=1)
    return parser.parse_intermixed_args(arguments)


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError("must be a whole number, and not negative")
    return int(text)


if __name__ == "__main__":
    raise SystemExit(main())
