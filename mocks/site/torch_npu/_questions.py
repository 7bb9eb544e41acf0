"""Notes what a process asks about its node, so that the harness knows what a launch's result depends on."""

import json
import os
import sys
from pathlib import Path
from types import FrameType

VARIABLE = "ASCEND_HIL_SIM_QUESTIONS"  # the file for the notes
_CALLERS = 3
_OURS = str(Path(__file__).parents[1])

chip_was_asked = False  # also where no notes are taken, as in a fork server
_noted: set[tuple[str, str]] = set()


def note(question: str, *, is_about_the_chip: bool = True) -> None:
    """With the nearest callers outside the simulated node. It is written at once, since a rank may be killed."""
    if is_about_the_chip:
        note_that_the_chip_was_asked()
    if notes := os.environ.get(VARIABLE):
        line = json.dumps([question, _callers(sys._getframe())])
        if (notes, line) not in _noted:
            _noted.add((notes, line))
            with Path(notes).open("a") as file:
                file.write(f"{line}\n")


def note_that_the_chip_was_asked() -> None:
    global chip_was_asked
    chip_was_asked = True


def open_unnoticed(path: str, flags: int) -> int:
    """The harness takes a read of the node's files for a question that nobody noted. Only the owner may hide one."""
    return os.open(path, flags | os.O_NOATIME if Path(path).stat().st_uid == os.geteuid() else flags)


def _callers(frame: FrameType | None) -> list[tuple[str, str]]:
    callers: list[tuple[str, str]] = []
    while frame and len(callers) < _CALLERS:
        if not frame.f_code.co_filename.startswith(_OURS):
            callers.append((frame.f_code.co_filename, frame.f_code.co_name))
        frame = frame.f_back
    return callers
