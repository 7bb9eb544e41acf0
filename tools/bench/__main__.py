"""`python -m tools.bench [NAME[:ROW] ...]`: each benchmark in turn, in a process of its own."""

import subprocess
import sys
from pathlib import Path

NAMES = sorted(path.stem for path in Path(__file__).parent.glob("[a-z]*.py"))


def main(*names: str) -> int:
    if unknown := {name.partition(":")[0] for name in names} - set(NAMES):
        sys.exit(f"There is no benchmark {', '.join(unknown)}. Choose from {', '.join(NAMES)}.")
    statuses = []
    for name in names or NAMES:
        print(f"\n{name}", flush=True)
        module, *rows = name.split(":")
        statuses.append(subprocess.call([sys.executable, "-m", f"{__package__}.{module}", *rows]))
    return int(any(statuses))


if __name__ == "__main__":
    raise SystemExit(main(*sys.argv[1:]))
