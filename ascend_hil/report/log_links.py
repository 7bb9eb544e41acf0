"""Links from the index to the logs of failures. They are relative, so they work wherever the folder is carried."""

import dataclasses
import re
from collections.abc import Callable
from pathlib import Path

from ascend_hil.files import MIB, write_whole
from ascend_hil.record.logs import LOGS_FOLDER, both_ends, find_log
from ascend_hil.record.model import Check, Log, Run
from ascend_hil.report import facts

COPIES_FOLDER = "index-logs"
_COPIED_BYTES = 4 * MIB
# A record may come from anyone. Its path must stay beside the page, and must not name a file that a browser would run.
_LINKABLE = re.compile(rf"(?:{LOGS_FOLDER}|{COPIES_FOLDER})/\w[\w.-]*\.(?:log|txt)", re.ASCII)


def is_linkable(path: str) -> bool:
    return _LINKABLE.fullmatch(path) is not None


def with_logs(run: Run, path_of: Callable[[Log], str | None]) -> Run:
    """A copy for the index, in which failures name each log by its path from the page. None leaves a log out."""

    def moved(check: Check) -> Check:
        logs = tuple(Log(log.name, path) for log in check.logs if (path := path_of(log)))
        return dataclasses.replace(check, logs=logs)

    return dataclasses.replace(run, checks=[moved(c) if c.outcome in facts.BROKEN else c for c in run.checks])


def with_logs_beside(run: Run, run_folder: Path, out_folder: Path, number: int) -> Run:
    """Copies the logs of failures, unless the page is in the run's own folder. `number` keeps several runs apart."""
    copies: dict[Path, str] = {}

    def path_of(log: Log) -> str | None:
        source = find_log(run_folder, log.path)
        if source is None or run_folder.samefile(out_folder):
            return log.path if source else None
        if source not in copies:
            copies[source] = f"{COPIES_FOLDER}/{number}-{len(copies) + 1}.txt"
            (out_folder / COPIES_FOLDER).mkdir(exist_ok=True)
            write_whole(out_folder / copies[source], both_ends(source, _COPIED_BYTES))
        return copies[source]

    return with_logs(run, path_of)
