"""`make quick` and `make sim`: run the suites, and render the pages whatever the result."""

import subprocess
import sys
from pathlib import Path

from ascend_hil.record.store import RECORD_NAME
from tools.install.commands import say

LATEST = Path("reports/latest")


def main(bin_folder: str, *pytest_arguments: str) -> int:
    before = LATEST.resolve()
    say("Running the checks. The first time, the simulated device is compiled before they start")
    status = subprocess.call([f"{bin_folder}/pytest", "--node=sim", *pytest_arguments])
    if LATEST.resolve() != before and (LATEST / RECORD_NAME).exists():  # a refused run leaves the last one in place
        say("Rendering the pages. The first time, npm fetches Allure")
        rendering = subprocess.call([f"{bin_folder}/ascend-hil", "report", "--install-allure", str(LATEST)])
        say(f"Open {LATEST / 'index.html'} in a browser. It links the others")
        return status or rendering
    return status


if __name__ == "__main__":
    raise SystemExit(main(*sys.argv[1:]))
