"""A rank's device is initialised already. What happens before that needs a process of its own."""

import importlib
import pickle
import subprocess
import sys
from pathlib import Path
from typing import Any

from ascend_hil.checks import HilError
from ascend_hil.paths import root


def in_fresh_process(folder: Path, module: str, function: str, *args: Any) -> Any:
    """The process gets the rank's mask, log and deadline, and is stopped with it."""
    letter = folder / "fresh-process"
    letter.write_bytes(pickle.dumps((module, function, args)))
    # The root goes last, so that it cannot shadow a subject.
    code = f"import sys; sys.path.append({str(root())!r}); from {__name__} import answer; answer(sys.argv.pop())"
    subprocess.run([sys.executable, "-P", "-c", code, letter], check=True)
    value = pickle.loads(letter.read_bytes())
    if isinstance(value, HilError):
        raise value
    return value


def answer(letter: str) -> None:
    module, function, args = pickle.loads(Path(letter).read_bytes())
    try:
        value = getattr(importlib.import_module(module), function)(*args)
    except HilError as error:
        value = error
    Path(letter).write_bytes(pickle.dumps(value))
