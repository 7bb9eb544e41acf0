"""Build the venv of a stack from locked versions, or unpack one release of a subject."""

import argparse
import sys
from pathlib import Path

if sys.version_info[:2] not in ((3, 11), (3, 12)):  # before imports that an older Python would fail on
    sys.exit(f"Python {sys.version.split()[0]} cannot run the locked packages. Use Python 3.11 or 3.12.")

from ascend_hil.errors import HilError
from ascend_hil.paths import root
from ascend_hil.subjects.stacks import DEFAULT, stack_named
from tools.install.environments import build_base, build_overlay, require_prerequisites, uncovered_lines
from tools.install.wheels import parse_release, unpacked_wheel


def main() -> int:
    parser = argparse.ArgumentParser(prog="python3 -m tools.install", description=__doc__)
    parser.add_argument("--venv", type=Path, default=Path(".venv"), help="default: .venv")
    parser.add_argument("--stack", default=DEFAULT, help="also build VENV-STACK, which lays that stack over VENV")
    parser.add_argument("--wheel", metavar="NAME==VERSION", help="only unpack this release, and print its folder")
    parser.add_argument("--uncovered", nargs="+", metavar="STACK", help="only name the commits that these stacks lack")
    args = parser.parse_args()
    try:
        if args.wheel:
            print(unpacked_wheel(*parse_release(args.wheel), root() / ".tools"))
        elif args.uncovered:
            print("\n".join(uncovered_lines(args.uncovered, root() / ".tools")) or "Every pinned commit was there.")
        else:
            _build(args.venv.absolute(), args.stack or DEFAULT)
    except HilError as error:
        print(error, file=sys.stderr)
        return 1
    except OSError as error:
        print(f"{error}. Free some space, or check that the folder is writable.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted. The same command finishes the installation.", file=sys.stderr)
        return 130
    return 0


def _build(venv: Path, stack_name: str) -> None:
    stack = stack_named(stack_name)
    require_prerequisites()
    base = build_base(venv, root())
    if stack.name != DEFAULT:
        build_overlay(base, stack, root() / ".tools")


if __name__ == "__main__":
    raise SystemExit(main())
