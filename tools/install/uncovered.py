"""`python3 -m tools.install.uncovered STACK...`: the pinned commits that these stacks were built without."""

import sys
from collections.abc import Iterable
from pathlib import Path

from ascend_hil.paths import root
from ascend_hil.subjects.stacks import stack_named
from tools.install.environments import what_replaces
from tools.install.sources import folder_of


def uncovered_lines(stacks: Iterable[str], tools: Path) -> list[str]:
    pins = dict.fromkeys(pin for name in stacks for pin in stack_named(name).pins if pin.commit)
    missing = [pin for pin in pins if not folder_of(pin, tools).is_dir()]
    return [f"Not covered: {pin.package} {pin}. It could not be had, so {what_replaces(pin)}." for pin in missing]


if __name__ == "__main__":
    print("\n".join(uncovered_lines(sys.argv[1:], root() / ".tools")) or "Every pinned commit was there.")
