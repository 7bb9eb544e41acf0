"""`python -m tools.reproducers [ID ...]`: run the reproducers, on a simulated node where they need a device.

It fails if one for a defect that this stack has does not show it, or crashes.
"""

import argparse
import os
from collections import Counter

from ascend_hil.defects import load_defects
from ascend_hil.defects.loading import reproducer_of
from ascend_hil.paths import root
from tools.reproducers.running import Showing, reproduce


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.reproducers", description=__doc__)
    parser.add_argument("ids", nargs="*", metavar="ID", help="defects (default: all that have a reproducer)")
    ids, suites = parser.parse_args().ids, root() / "suites"
    defects = [defect for defect in load_defects(suites) if reproducer_of(defect, suites)]
    if unknown := sorted(set(ids) - {defect.id for defect in defects}):
        parser.error(f"no defect with a reproducer has the id {unknown[0]}")
    answers: Counter[Showing] = Counter()
    for result in reproduce([each for each in defects if not ids or each.id in ids], os.environ, suites):
        print(result, flush=True)
        answers[result.answer] += 1
    print("; ".join(f"{answer}: {answers[answer]}" for answer in Showing) + ". Any device was simulated.")
    return 1 if answers[Showing.SILENT] or answers[Showing.CRASHES] else 0


if __name__ == "__main__":
    raise SystemExit(main())
