"""Runs a script in a child process as Python would, and tells an exit from an exception."""

import os
import runpy
import sys
import traceback
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from pathlib import Path


class Ending(Enum):
    SILENT = auto()
    COMPLAINED = auto()
    RAISED = auto()


def run_script(command: Sequence[str], variables: Mapping[str, str], log: Path) -> Ending:
    os.environ.update(variables)
    sys.argv = list(command)
    with log.open("ab") as output:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(output.fileno(), stream.fileno())
    try:
        runpy.run_path(command[0], run_name="__main__")
    except SystemExit as ended:
        if isinstance(ended.code, str):
            print(ended.code)
        return Ending.COMPLAINED if ended.code else Ending.SILENT
    except Exception:
        traceback.print_exc()
        return Ending.RAISED
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
    return Ending.SILENT
