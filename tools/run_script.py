"""Runs a script in a child process as Python would, and tells an exit from an exception.

The child imports this module, so it must import only the standard library.
"""

import os
import runpy
import sys
import traceback
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from pathlib import Path


class Ending(Enum):
    PASSED = auto()
    FAILED = auto()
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
        return Ending.FAILED if ended.code else Ending.PASSED
    except Exception:
        traceback.print_exc()
        return Ending.RAISED
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
    return Ending.PASSED
