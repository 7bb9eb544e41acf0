"""`python -m tools.mutation [AREA ...]`: line coverage of upstream's files, and the share of mutants caught.

tools/mutation/AREA.toml names the files, and gives the reason for each mutant that survives. Any other survivor fails.
"""

import argparse
import hashlib
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from ascend_hil.errors import HilError
from tools.faults.plant import catching_check, installed_file
from tools.mutation.mutants import Mutant, mutants_of, own_lines, statements
from tools.mutation.reach import Reach, trace
from tools.mutation.upstream import caught_by_verl

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Fate:
    caught: bool
    explained: bool
    caught_by_verl: bool


def main() -> int:
    areas = sorted(path.stem for path in HERE.glob("*.toml"))
    parser = argparse.ArgumentParser(prog="python -m tools.mutation", description=__doc__)
    parser.add_argument("areas", nargs="*", metavar="AREA", help=f"default: {' '.join(areas)}")
    parser.add_argument("--count", type=int, default=12, help="mutants for each area (default: 12)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--verl-tests", type=Path, metavar="CHECKOUT", help="also run verl's own tests, from there")
    args = parser.parse_args()
    if unknown := set(args.areas) - set(areas):
        parser.error(f"no area {', '.join(unknown)}; the areas are {', '.join(areas)}")
    try:
        rows = {area: _try_area(area, args) for area in args.areas or areas}
    except HilError as error:
        print(error, file=sys.stderr)
        return 2
    print(
        "\n| Area | Statements run | Mutants | Caught | Survive, with a reason | Unexplained | Caught by verl's tests |"
    )
    print("|---|---|---|---|---|---|---|")
    for area, (coverage, fates) in rows.items():
        caught, explained = sum(f.caught for f in fates), sum(f.explained and not f.caught for f in fates)
        theirs = sum(fate.caught_by_verl for fate in fates) if args.verl_tests else "not run"
        cells = (area, coverage, len(fates), caught, explained, len(fates) - caught - explained, theirs)
        print(f"| {' | '.join(map(str, cells))} |")
    return 0 if all(fate.caught or fate.explained for _, fates in rows.values() for fate in fates) else 1


def _try_area(area: str, args: argparse.Namespace) -> tuple[str, list[Fate]]:
    plan = tomllib.loads((HERE / f"{area}.toml").read_text())
    reach = trace(list(plan["files"]), plan["markers"])
    mutants: dict[Mutant, range] = {}
    ran = total = 0
    for file, scopes in plan["files"].items():
        everything = statements(installed_file(file).read_text(), scopes)
        reached = [statement for statement in everything if reach.runs(file, own_lines(statement))]
        print(f"{file}: {len(reached)} of {len(everything)} statements run", flush=True)
        ran, total = ran + len(reached), total + len(everything)
        mutants |= {mutant: own_lines(statement) for statement in reached for mutant in mutants_of(file, statement)}
    # By hash and not by shuffle, so that reaching more lines keeps the rest of the sample.
    sample = sorted(mutants, key=lambda each: hashlib.sha256(f"{args.seed} {each.name}".encode()).digest())[
        : args.count
    ]
    reasons = plan.get("survivors", {})
    with ThreadPoolExecutor(args.jobs) as pool:
        fates = list(pool.map(lambda each: _try(each, mutants[each], reach, reasons, args.verl_tests), sample))
    return f"{ran} of {total} ({ran / total:.0%})", fates


def _try(mutant: Mutant, lines: range, reach: Reach, reasons: dict[str, str], checkout: Path | None) -> Fate:
    source = installed_file(mutant.file).read_text()
    text = mutant.applied_to(source)
    check = catching_check(mutant.file, text, ["--deadline-scale=0.25", *reach.checks_for(mutant.file, lines)])
    verdict = f"caught by {check}" if check else f"survives: {reasons.get(mutant.name, 'UNEXPLAINED')}"
    print(f"{mutant.name}: `{' '.join(mutant.old(source).split())[:90]}` -> `{mutant.new[:90]}` {verdict}", flush=True)
    theirs = checkout is not None and mutant.file.startswith("verl/") and caught_by_verl(checkout, mutant.file, text)
    return Fate(check is not None, mutant.name in reasons, theirs)


if __name__ == "__main__":
    raise SystemExit(main())
