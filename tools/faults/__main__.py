"""`python -m tools.faults [AREA or ID ...]`: plant each listed fault, and fail if one goes unnoticed."""

import argparse
import random
import sys
from concurrent.futures import ThreadPoolExecutor

from ascend_hil.errors import HilError
from tools.faults.plant import Planted, broken_text, catching_check, load_faults


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.faults", description=__doc__)
    parser.add_argument("names", nargs="*", help="areas or fault ids (default: all)")
    parser.add_argument("--sample", type=int, metavar="N", help="only N faults of each area")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()
    faults = [fault for fault in load_faults() if not args.names or {fault.area, fault.id} & set(args.names)]
    if not faults:
        parser.error("no fault has such an id or area")
    areas = {area: [fault for fault in faults if fault.area == area] for area in sorted({f.area for f in faults})}
    if args.sample:
        areas = {
            area: random.Random(args.seed).sample(some, min(args.sample, len(some))) for area, some in areas.items()
        }
    survivors = 0
    with ThreadPoolExecutor(args.jobs) as pool:
        outcomes = {area: [pool.submit(_caught, fault) for fault in some] for area, some in areas.items()}
    for area, futures in outcomes.items():
        caught = sum(future.result() for future in futures)
        survivors += len(futures) - caught
        print(f"{area}: {caught} of {len(futures)} planted faults caught")
    return 1 if survivors else 0


def _caught(fault: Planted) -> bool:
    selection = [f"suites/{fault.area}", "-m", fault.generation, "-k", fault.caught_by]
    try:
        check = catching_check(fault.file, broken_text(fault), selection)
    except HilError as error:
        print(f"{fault.id}: {error}", file=sys.stderr, flush=True)
        return False
    print(f"{fault.id}: {f'caught by {check}' if check else 'NOT CAUGHT'}", flush=True)
    return check is not None


if __name__ == "__main__":
    raise SystemExit(main())
