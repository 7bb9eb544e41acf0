"""What `make sim` does: run the suites, render the pages whatever the result, and end with the verdict and the path."""

import subprocess
import sys
from pathlib import Path

from ascend_hil.record.store import RECORD_NAME

LATEST = Path("reports/latest")


def main(bin_folder: str, *pytest_arguments: str) -> int:
    before = LATEST.resolve()
    status = subprocess.call([f"{bin_folder}/pytest", "--node=sim", *pytest_arguments])
    if LATEST.resolve() != before and (LATEST / RECORD_NAME).exists():  # a refused run leaves the last one in place
        rendering = subprocess.call([f"{bin_folder}/ascend-hil", "report", "--install-allure", str(LATEST)])
        return status or rendering
    return status


if __name__ == "__main__":
    raise SystemExit(main(*sys.argv[1:]))
