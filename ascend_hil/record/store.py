"""A run's folder: writing and reading `run.json`, and reading the logs that it names."""

import dataclasses
import json
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.files import MIB, read_bytes, write_whole
from ascend_hil.record.migrate import from_version_1
from ascend_hil.record.model import FORMAT, FORMAT_VERSION, Check, Run
from ascend_hil.validation import ShapeError, from_json, to_json

RECORD_NAME = "run.json"
MAX_RECORD_BYTES = 256 * MIB
# Parsing takes time and memory for each of these, however few bytes it has.
MAX_CONTAINERS = 3_000_000  # objects and arrays
_MAX_KEYS = 6_000_000
MAX_VALUES = 10_000_000
_MAX_OBJECT_KEYS = 10_000
_COPY_AGAIN = "Copy it again from where the run was made, or repeat the run."
LOGS_FOLDER = "logs"
RESULTS_FOLDER = "allure-results"


class RunWriter:
    """Saves one run many times, encoding each Check once. Replace a saved Check; a change to it goes unseen."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / RECORD_NAME
        self._lines: dict[int, tuple[Check, str]] = {}  # holding the Check keeps its id() from being reused

    def save(self, run: Run) -> None:
        # The head goes first: results may arrive meanwhile, and `complete` must not be newer than the checks.
        head = _head(run)
        checks = list(run.checks)
        self._lines = {id(check): self._lines.get(id(check)) or (check, _line(check)) for check in checks}
        write_whole(self._path, _joined(head, (self._lines[id(check)][1] for check in checks)))


def format_run(run: Run) -> str:
    return _joined(_head(run), map(_line, run.checks))


def save_run(run: Run, folder: Path) -> None:
    RunWriter(folder).save(run)


def load_run(path: Path) -> Run:
    """The record in a run folder, or the record file itself."""
    record = path / RECORD_NAME if path.is_dir() else path
    return parse_run(read_bytes(record, "run record", MAX_RECORD_BYTES), str(record))


def parse_run(text: str | bytes, source: str) -> Run:
    """A record of any format version. `source` names the file in errors."""
    raw = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    _check_size(raw, source)
    try:
        data = json.loads(raw, object_pairs_hook=_without_repeats, parse_int=_integer)
    except ShapeError as error:
        raise _damaged(source, error) from None
    except (ValueError, RecursionError) as error:
        if FORMAT.encode() not in raw[:200] and len(raw) > 200:
            raise _foreign(source) from None
        problem = "it nests too deeply" if isinstance(error, RecursionError) else error
        raise HilError(f"the run record {source} is cut off or is not JSON: {problem}", _COPY_AGAIN) from None
    _check_format(data, source)
    try:
        run = from_json(Run, data)
    except ShapeError as error:
        raise _damaged(source, error) from None
    return from_version_1(run) if run.format_version == 1 else run


def find_log(run_folder: Path, relative: str) -> Path | None:
    """Records come from other people, so a path in one must not reach the reader's own files."""
    try:
        path = (run_folder / relative).resolve()
        return path if path.is_relative_to(run_folder.resolve()) and path.is_file() else None
    except (OSError, ValueError, RuntimeError):
        return None


def head_and_tail(path: Path, room: int) -> str:
    """The whole text if it has at most `room` bytes, else its first and last lines."""
    left_out = path.stat().st_size - room
    with path.open("rb") as file:
        if left_out <= 0:
            return _text(file.read())
        head = _text(file.read(room // 2))
        file.seek(left_out, os.SEEK_CUR)
        tail = _text(file.read(room // 2))
    # Whole lines only: half a secret would not be recognised as one.
    head, tail = head.rpartition("\n")[0] or head, tail.partition("\n")[2] or tail
    return f"{head}\n[about {left_out} bytes left out; the original run folder has the whole log]\n{tail}"


def _head(run: Run) -> str:
    head = {"format": run.format, "format_version": FORMAT_VERSION}
    head |= to_json(dataclasses.replace(run, format_version=FORMAT_VERSION, checks=[]))
    del head["checks"]
    return json.dumps(head, indent=1).removesuffix("\n}")


def _line(check: Check) -> str:
    return json.dumps(to_json(check))


def _joined(head: str, checks: Iterable[str]) -> str:
    """A line for each check, so that grep finds one."""
    return head + ',\n "checks": [\n' + ",\n".join(checks) + "\n]}\n"


def _check_size(raw: bytes, source: str) -> None:
    if not raw or raw.isspace():
        raise HilError(f"the run record {source} is empty", _COPY_AGAIN)
    for found, limit, what in (
        (raw.count(b"{") + raw.count(b"["), MAX_CONTAINERS, "objects and arrays"),
        (raw.count(b'":'), _MAX_KEYS, "keys"),
        (raw.count(b","), MAX_VALUES, "values"),
    ):
        if found > limit:
            raise HilError(
                f"the run record {source} has more than {limit:,} {what}",
                "Check that it is the right file, or split the run into several with a lower --repeat.",
            )


def _integer(digits: str) -> int:
    if len(digits) > 20:
        raise ShapeError(f"it holds an integer of {len(digits)} digits")
    return int(digits)


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """json would keep the last of two outcomes, and a person reads the first."""
    if len(pairs) > _MAX_OBJECT_KEYS:
        raise ShapeError(f"an object has more than {_MAX_OBJECT_KEYS:,} keys")
    table = dict(pairs)
    if len(table) < len(pairs):
        key, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise ShapeError(f"the key {key[:100]!r} occurs twice")
    return table


def _check_format(data: object, source: str) -> None:
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise _foreign(source)
    version = data.get("format_version")
    if type(version) is not int or version < 1:
        raise HilError(f"the run record {source} has no valid format_version", _COPY_AGAIN)
    if version > FORMAT_VERSION:
        raise HilError(
            f"the run record {source} has format version {version}, and this release reads up to {FORMAT_VERSION}",
            "Upgrade ascend-hil.",
        )


def _damaged(source: str, error: ShapeError) -> HilError:
    return HilError(f"the run record {source} is damaged: {error}", _COPY_AGAIN)


def _foreign(source: str) -> HilError:
    return HilError(f"{source} is not an ascend-hil run record", "Name a run folder, such as reports/latest.")


def _text(raw: bytes) -> str:
    """Logs are UTF-8, but may be cut within a character."""
    return raw.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n")
