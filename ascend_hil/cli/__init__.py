"""The `ascend-hil` command. Each subcommand is a module here with `add_arguments(parser)` and `run(args)`."""

import argparse
import importlib
import io
import sys
from collections.abc import Sequence

from ascend_hil import __version__
from ascend_hil.errors import HilError

UNUSABLE_INPUT = 2
INTERRUPTED = 130
_LIBRARIES = ("pydantic", "jinja2", "markupsafe", "charset_normalizer", "packaging")
_INSTALL = "Run `pip install pydantic jinja2 charset-normalizer packaging`, or use the archive from `make lab`."

COMMANDS = {
    "run": "run the suites from any folder; takes pytest's arguments",
    "recipe": "say whether a job of yours will train correctly on this stack",
    "review": "say what a change to verl or slime breaks and fixes",
    "doctor": "say what this node is, whether it is ready, and what to fix",
    "record": "write this node, or a pasted `npu-smi info`, as a node profile",
    "sim": "run any command on a simulated node",
    "report": "render index.html and an Allure page for each generation",
    "gate": "decide whether runs are enough to ship, for each generation",
    "diff": "show what changed between two runs",
    "defects": "show the known defects of this stack, with their workarounds",
    "pack": "make one archive of a run, to carry out of a lab",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    name = _top_parser().parse_args(arguments[:1]).command
    if isinstance(sys.stdout, io.TextIOWrapper):  # vendor images often have no UTF-8 locale
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        # Only the chosen command is imported, so that a broken torch or pytest cannot stop the others.
        command = importlib.import_module(f"{__name__}.{name}")
        if name == "run":  # every argument is pytest's, --help included
            return int(command.run(arguments[1:]))
        parser = argparse.ArgumentParser(prog=f"ascend-hil {name}", description=COMMANDS[name])
        command.add_arguments(parser)
        parse = parser.parse_intermixed_args if name == "recipe" else parser.parse_args  # options among overrides
        return int(command.run(parse(arguments[1:])))
    except HilError as error:
        return _refuse(name, error)
    except ModuleNotFoundError as error:
        if error.name not in _LIBRARIES:
            raise
        return _refuse(name, HilError(f"this Python has no {error.name}", _INSTALL))
    except OSError as error:  # such as a disk that fills
        return _refuse(name, HilError(str(error), "Check the path, its permissions and the disk's free space."))
    except KeyboardInterrupt:
        return INTERRUPTED


def _refuse(command: str, error: HilError) -> int:
    print(f"ascend-hil {command}: {error}", file=sys.stderr)
    return UNUSABLE_INPUT


def _top_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ascend-hil", description="Conformance checks for verl and slime on Ascend A2, A3 and A5."
    )
    parser.add_argument("--version", action="version", version=f"ascend-hil {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser
