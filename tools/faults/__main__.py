"""`python -m tools.faults [AREA, PACKAGE, ID or defects ...]`: plant each listed fault, and fail if one goes unnoticed.

The subjects are those of the interpreter that runs this. A fault that needs one which it lacks is not covered.
"""

import argparse
import random
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from ascend_hil.defects import load_defects
from ascend_hil.errors import HilError
from ascend_hil.paths import root
from tools.faults.needs import package_of, why_not_covered
from tools.faults.plant import Planted, broken_text, catching_check, load_faults


@dataclass(frozen=True)
class _Choice:
    to_plant: list[Planted]
    not_covered: dict[str, list[str]]  # ids, by the reason


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.faults", description=__doc__)
    parser.add_argument(
        "names", nargs="*", help="areas, packages fault ids, or 'defects' for those that name one (default: all)"
    )
    parser.add_argument("--sample", type=int, metavar="N", help="only N faults of each area, of those that can run")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()
    if (args.sample or 0) < 0:
        parser.error("--sample must not be negative")
    names = set(args.names)
    faults = [fault for fault in load_faults() if not names or _names_of(fault) & names]
    if not faults:
        parser.error("no fault has such an id, area or package")
    try:
        choices = {
            area: _choose([fault for fault in faults if fault.area == area], args.sample, args.seed)
            for area in sorted({fault.area for fault in faults})
        }
    except HilError as error:
        print(error, file=sys.stderr)
        return 2
    return 0 if _all_caught(choices, args.jobs) else 1


def _names_of(fault: Planted) -> set[str]:
    return {fault.area, fault.id, package_of(fault.file), *["defects"] * bool(fault.defect)}


def _choose(faults: list[Planted], sample: int | None, seed: int) -> _Choice:
    possible, not_covered = [], defaultdict(list)
    for fault in faults:
        if reason := why_not_covered(fault.file, fault.needs):
            not_covered[reason].append(fault.id)
        else:
            possible.append(fault)
    chosen = random.Random(seed).sample(possible, min(sample, len(possible))) if sample else possible
    return _Choice(chosen, not_covered)


def _all_caught(choices: dict[str, _Choice], jobs: int) -> bool:
    with ThreadPoolExecutor(jobs) as pool:
        trials = {area: [pool.submit(_caught, fault) for fault in choice.to_plant] for area, choice in choices.items()}
    for area, some in trials.items():
        if some:
            print(f"{area}: {sum(trial.result() for trial in some)} of {len(some)} planted faults caught")
        for reason, ids in choices[area].not_covered.items():
            print(f"{area}: {len(ids)} not covered, as {reason}: {', '.join(ids)}")
    return all(trial.result() for some in trials.values() for trial in some)


def _caught(fault: Planted) -> bool:
    selection = [f"suites/{fault.area}", "-m", fault.generation, "-k", fault.caught_by]
    selection.append(f"--deadline-scale={fault.deadline_scale}")
    selection.append(f"--level={'full' if fault.defect else fault.level}")
    try:
        check = catching_check(fault.file, broken_text(fault), selection, fault.first_layer or fault.stage)
    except HilError as error:
        print(f"{fault.id}: {error}", file=sys.stderr, flush=True)
        return False
    if check and fault.defect and not _is_own_check(fault.defect, check):
        print(f"{fault.id}: NOT CAUGHT by a check of {fault.defect}, but by {check}. Narrow its caught_by.", flush=True)
        return False
    print(f"{fault.id}: {f'caught by {check}' if check else 'NOT CAUGHT'}", flush=True)
    return check is not None


def _is_own_check(defect: str, check: str) -> bool:
    return any(each.id == defect and each.shows_in(check) for each in load_defects(root() / "suites"))


if __name__ == "__main__":
    raise SystemExit(main())
