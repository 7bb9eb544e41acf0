"""`python -m tools.mutation [AREA ...]`: line coverage of upstream's files, and the share of mutants caught.

tools/mutation/AREA.toml names the files, and gives the reason for each mutant that survives. Any other survivor fails.
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ascend_hil.errors import HilError
from tools.faults.plant import catching_check, installed_file
from tools.mutation.areas import AREAS, Area, survey
from tools.mutation.mutants import Mutant
from tools.mutation.results import MutantResult, table
from tools.mutation.upstream import caught_by_verl


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.mutation", description=__doc__)
    parser.add_argument("areas", nargs="*", metavar="AREA", help=f"default: {' '.join(AREAS)}")
    parser.add_argument("--count", type=int, default=20, help="mutants for each area (default: 20)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--verl-tests", type=Path, metavar="CHECKOUT", help="also run verl's own tests, from there")
    args = parser.parse_args()
    if unknown := set(args.areas) - set(AREAS):
        parser.error(f"no area {', '.join(unknown)}; the areas are {', '.join(AREAS)}")
    if args.verl_tests and not (args.verl_tests / "tests").is_dir():
        parser.error(f"{args.verl_tests} has no folder tests; give --verl-tests a checkout of verl")
    pool = ThreadPoolExecutor(args.jobs)
    try:
        trials = {
            area: [pool.submit(_try, mutant, area, args.verl_tests) for mutant in area.sample(args.count, args.seed)]
            for area in pool.map(survey, args.areas or AREAS)
        }
        results = {area: [trial.result() for trial in some] for area, some in trials.items()}
    except HilError as error:
        print(error, file=sys.stderr)
        return 2
    finally:
        pool.shutdown(cancel_futures=True)
    print(f"\n{table(results)}")
    return 1 if any(result.unexplained for some in results.values() for result in some) else 0


def _try(mutant: Mutant, area: Area, checkout: Path | None) -> MutantResult:
    source = installed_file(mutant.file).read_text()
    text = mutant.applied_to(source)
    reason = area.reasons.get(mutant.name)
    try:
        check = catching_check(mutant.file, text, ["--deadline-scale=0.25", *area.checks_for(mutant)])
    except HilError as error:  # a run that broke shows nothing, so no listed reason excuses it
        print(f"{mutant.name}: {error}", file=sys.stderr, flush=True)
        check = reason = None
    verdict = f"caught by {check}" if check else f"survives: {reason or 'UNEXPLAINED'}"
    print(f"{mutant.name}: `{' '.join(mutant.old(source).split())[:90]}` -> `{mutant.new[:90]}` {verdict}", flush=True)
    theirs = caught_by_verl(checkout, mutant.file, text) if checkout and mutant.file.startswith("verl/") else None
    return MutantResult(check is not None, reason, theirs)


if __name__ == "__main__":
    raise SystemExit(main())
