"""`python -m tools.regressions CLONE [COMMIT ...]`: undo each fix on a copy of the installed verl, and run the checks.

It exits with 1 if a run breaks, or if a fix is missed and the list does not say why.
"""

import argparse
import sys
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.files import temporary_folder
from ascend_hil.node.generations import GENERATIONS
from ascend_hil.record.model import LEVELS
from tools.faults.needs import why_not_covered
from tools.faults.plant import copy_package
from tools.regressions.fixes import FixList, UpstreamFix, likeliest_area, load_listing
from tools.regressions.history import PACKAGE, Clone, Commit, undo
from tools.regressions.trials import RegressionResult, Trials, store_for


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.regressions", description=__doc__)
    parser.add_argument("clone", type=Path, help="a clone of verl, with its history")
    parser.add_argument("commits", nargs="*", help="any of its commits (default: those in fixes.toml)")
    parser.add_argument("--generation", choices=GENERATIONS, default="a5")
    parser.add_argument("--level", choices=LEVELS, default="standard")
    parser.add_argument("--likeliest-only", action="store_true", help="give up after the likeliest area")
    parser.add_argument("--unlisted", action="store_true", help="only name the fixes that fixes.toml should list")
    args = parser.parse_intermixed_args()
    try:
        clone, listing = Clone(args.clone), load_listing()
        if args.unlisted:
            return _name_unlisted(clone, listing)
        commits = [clone.commit(name) for name in args.commits or [fix.commit for fix in listing.fix]]
        trials = Trials(args.generation, args.level, args.likeliest_only, store_for(args.generation, args.level))
        return 0 if _measure([(_fix_for(commit, listing), commit) for commit in commits], trials) else 1
    except HilError as error:
        print(error, file=sys.stderr)
        return 2


def _fix_for(commit: Commit, listing: FixList) -> UpstreamFix:
    unlisted = UpstreamFix(commit.id[:9], commit.title, likeliest_area(commit.files))
    return next((fix for fix in listing.fix if commit.id.startswith(fix.commit)), unlisted)


def _name_unlisted(clone: Clone, listing: FixList) -> int:
    new = [each for each in clone.fixes_since(listing.since) if not each.id.startswith(tuple(listing.commits))]
    with temporary_folder("ascend-hil-regression-") as copy:
        copy_package(PACKAGE, copy)
        clean = [commit for commit in new if undo(commit, copy, only_try=True)]
    print("\n".join(f"{commit.id[:9]} {commit.title}" for commit in clean) or "The list is complete.")
    return 1 if clean else 0


def _measure(chosen: list[tuple[UpstreamFix, Commit]], trials: Trials) -> bool:
    judged: list[tuple[UpstreamFix, Commit, RegressionResult]] = []
    broken = 0
    missed = [(fix, commit) for fix, commit in chosen if fix.why_missed and not fix.stops_the_run]
    trials.try_together([commit for fix, commit in missed if not why_not_covered(PACKAGE, fix.needs)])
    for fix, commit in chosen:
        if reason := why_not_covered(PACKAGE, fix.needs):
            print(f"{fix.commit}: not tried, as {reason}", flush=True)
            continue
        try:
            result = trials.result(fix, commit)
        except HilError as error:
            print(f"{fix.commit}: {error}", file=sys.stderr, flush=True)
            broken += 1
            continue
        judged.append((fix, commit, result))
        found = f"fails {result.check}" if result.check else f"MISSED. {fix.why_missed or fix.undone}"
        print(f"{fix.commit}: {found}", flush=True)
    catches = trials.confirm([(commit, result) for _, commit, result in judged if result.check])
    false = {commit: result.check for commit, result in catches.items() if not result.confirmed}
    for commit_id, check in false.items():
        print(f"{commit_id[:9]}: no catch, as {check} does not pass with the fix in place either", file=sys.stderr)
    tried = len(judged) + broken
    print(f"{len(catches) - len(false)} of {tried} undone fixes caught at level {trials.level}", end="")
    print(f"; {len(chosen) - tried} not tried on this stack" if tried < len(chosen) else "")
    return not (broken or false) and all(result.check or fix.why_missed for fix, _, result in judged)


if __name__ == "__main__":
    raise SystemExit(main())
