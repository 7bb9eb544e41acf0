"""Writing a run as one archive, cleaned for leaving a lab."""

import hashlib
import io
import json
import os
import socket
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.files import MIB, write_whole
from ascend_hil.record import archive
from ascend_hil.record.logs import both_ends
from ascend_hil.record.model import Run
from ascend_hil.record.redact import Redactor
from ascend_hil.record.store import RECORD_NAME, format_run
from ascend_hil.report.allure_results import RESULTS_FOLDER
from ascend_hil.report.index import INDEX_NAME, index_page
from ascend_hil.text import printable
from ascend_hil.validation import from_json, to_json

MAX_LOG_BYTES = 16 * MIB


@dataclass
class Packed:
    files: int = 0
    notes: list[str] = field(default_factory=list)  # what was left out or shortened


def pack_run(run: Run, folder: Path, target: Path, anonymous: bool) -> Packed:
    redactor = Redactor(os.environ, _hosts(run) if anonymous else None, _versions(run))
    packed, size = Packed(), 0
    digests: dict[str, str] = {}
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as output:
        for name, text in _members(run, folder, redactor, packed.notes):
            data = text.encode(errors="backslashreplace")
            size += len(data)
            if size > archive.MAX_BYTES - 16 * MIB or len(digests) + 2 > archive.MAX_FILES:
                limits = f"{archive.MAX_FILES} files or {archive.MAX_BYTES // MIB} MiB"
                raise HilError(f"the run {folder} has more than {limits}", "Move some logs out of its folder.")
            while name in digests:  # two names that differed only in a secret
                name += "_"
            digests[name] = hashlib.sha256(data).hexdigest()
            output.writestr(name, data)
        manifest = archive.Manifest(archive.ARCHIVE_FORMAT, archive.ARCHIVE_VERSION, digests)
        output.writestr(archive.MANIFEST_NAME, json.dumps(to_json(manifest), indent=1))
    write_whole(target, content.getvalue())
    packed.files = len(digests)
    return packed


def _members(run: Run, folder: Path, redactor: Redactor, notes: list[str]) -> Iterator[tuple[str, str]]:
    clean = from_json(Run, redactor.record(to_json(run)))
    yield RECORD_NAME, format_run(clean)
    yield INDEX_NAME, index_page([clean])
    logs = {log.path for check in run.checks for log in check.logs}
    for path in _files(folder):
        name = path.relative_to(folder).as_posix()
        try:
            if path.is_symlink() or not path.is_file():
                notes.append(f"left out {name}: it is not a regular file")
            elif name not in logs and _is_binary(path):
                notes.append(f"left out {name}: secrets cannot be removed from a binary file")
            else:
                if path.stat().st_size > MAX_LOG_BYTES:
                    notes.append(f"kept the first and last {MAX_LOG_BYTES // MIB // 2} MiB of {name}")
                yield redactor.text(printable(name)), redactor.text(both_ends(path, MAX_LOG_BYTES))
        except OSError as error:
            notes.append(f"left out {name}: {error.strerror}")


def _files(folder: Path) -> Iterator[Path]:
    """All but the pages and Allure's results: they hold encoded copies of the logs, and `report` makes them anew."""
    for path in sorted(folder.iterdir()):
        derived = path.name in (RECORD_NAME, RESULTS_FOLDER, archive.MANIFEST_NAME) or path.suffix in (".html", ".zip")
        if derived or path.name.startswith("."):
            continue
        found = sorted(path.rglob("*")) if path.is_dir() and not path.is_symlink() else [path]
        yield from (entry for entry in found if entry.is_symlink() or not entry.is_dir())


def _is_binary(path: Path) -> bool:
    with path.open("rb") as file:
        return b"\0" in file.read(8192)


def _hosts(run: Run) -> list[str]:
    used = [use.hostname for check in run.checks for use in check.device_uses]
    return list(dict.fromkeys([*(node.hostname for node in run.nodes), *used, socket.gethostname()]))


def _versions(run: Run) -> str:
    versions = [text for node in run.nodes for text in (node.driver_version, node.cann_version, node.torch_npu_version)]
    return " ".join([*versions, *(s.version or "" for s in run.subjects), *(check.id for check in run.checks)])
