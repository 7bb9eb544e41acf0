"""Notes where CANN is when it is imported, and reads there later."""

import os
from pathlib import Path

HOME = Path(os.environ["ASCEND_HOME_PATH"])


def version(rank):
    return next(HOME.rglob("*.info")).read_text().splitlines()[1]
