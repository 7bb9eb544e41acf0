"""`python -m ascend_hil.review.import_each FOLDER RESULTS PACKAGE MODULE...`, on a simulated node.

Each module is imported in a fork of its own, since a circular import fails only when it is entered at the wrong place.
"""

import importlib
import json
import os
import signal
import sys
from pathlib import Path

from ascend_hil.ranks.network import confine_to_loopback

_SECONDS = 600


def main(folder: str, results: str, package: str, *modules: str) -> None:
    confine_to_loopback()
    os.chdir(Path(results).parent)  # for what a module writes as it is imported
    del sys.argv[1:]  # MindSpeed parses the command line when it is imported
    sys.path.insert(0, folder)
    if not _imports(package, Path(results)):
        return
    for module in modules:
        if (child := os.fork()) == 0:
            _imports(module, Path(results))
            os._exit(0)
        os.waitpid(child, 0)


def _imports(module: str, results: Path) -> bool:
    """Writes the exception's class, its text and the module that is missing, or null."""
    signal.alarm(_SECONDS)
    try:
        imported = importlib.import_module(module)
        __import__(module, fromlist=["*"])  # a package's __all__ may name its modules
        for name in getattr(imported, "__all__", ()):
            getattr(imported, name)
        problem = None
    except BaseException as error:
        problem = [type(error).__name__, str(error), error.name if isinstance(error, ModuleNotFoundError) else None]
    signal.alarm(0)
    with results.open("a") as file:
        print(json.dumps([module, problem]), file=file)
    return problem is None


if __name__ == "__main__":
    main(*sys.argv[1:])
