"""Writing a run as one archive, cleaned for leaving a lab."""

import hashlib
import io
import itertools
import json
import os
import re
import socket
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.files import MIB, write_whole
from ascend_hil.record import archive
from ascend_hil.record.arguments import REMOVED, harmless_arguments
from ascend_hil.record.model import RECIPE, Run
from ascend_hil.record.store import LOGS_FOLDER, RECORD_NAME, RESULTS_FOLDER, find_log, format_run, head_and_tail
from ascend_hil.report.index import COPIES_FOLDER, INDEX_NAME, index_page, with_logs
from ascend_hil.report.language import ENGLISH, Language
from ascend_hil.report.redact import Redactor, private_values
from ascend_hil.text import printable
from ascend_hil.validation import from_json, to_json

MAX_LOG_BYTES = 16 * MIB


@dataclass
class Packed:
    files: int = 0
    notes: list[str] = field(default_factory=list)  # what was left out or shortened


def pack_run(run: Run, folder: Path, target: Path, anonymous: bool, lang: Language = ENGLISH) -> Packed:
    secrets = [*private_values(os.environ), *_values_in_old_commands(run)]
    redactor = Redactor(secrets, _hosts(run) if anonymous else None, _public_text(run))
    run = _as_stored_today(run)
    packed, size = Packed(), 0
    digests: dict[str, str] = {}
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as output:
        texts = _members(run, folder, redactor, packed.notes, lang)
        members = ((name, text.encode(errors="backslashreplace")) for name, text in texts)
        for name, data in itertools.chain(members, _images(run, folder, anonymous, packed.notes)):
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


def _members(run: Run, folder: Path, redactor: Redactor, notes: list[str], lang: Language) -> Iterator[tuple[str, str]]:
    clean = from_json(Run, redactor.record(to_json(run)))
    yield RECORD_NAME, format_run(clean)
    kept = set()
    logs = {log.path for check in run.checks for log in check.logs}
    attached = [each for check in run.checks for each in check.attachments]
    for name in sorted(logs | {each.path for each in attached if each.is_text}):
        try:
            if (path := _own_log(folder, name)) is None:
                notes.append(f"left out {name}: it is missing, or is not a regular file under {LOGS_FOLDER}/")
                continue
            if path.stat().st_size > MAX_LOG_BYTES:
                notes.append(f"kept the first and last {MAX_LOG_BYTES // MIB // 2} MiB of {name}")
            member = redactor.text(printable(name))
            yield member, redactor.text(head_and_tail(path, MAX_LOG_BYTES))
            kept.add(member)
        except OSError as error:
            notes.append(f"left out {name}: {error.strerror}")
    yield INDEX_NAME, index_page([with_logs(clean, lambda log: log.path if log.path in kept else None)], lang=lang)
    named = logs | {each.path for each in attached}
    notes += [f"left out {name}: the record does not name it" for name in _other_files(folder) if name not in named]


def _images(run: Run, folder: Path, anonymous: bool, notes: list[str]) -> Iterator[tuple[str, bytes]]:
    """Only text can be cleaned. Of other attachments only images go, and not into an anonymous archive."""
    for each in {each.path: each for check in run.checks for each in check.attachments if not each.is_text}.values():
        path = _own_log(folder, each.path)
        if anonymous or not each.media_type.startswith("image/"):
            notes.append(f"left out {each.path}: it is not text, so it cannot be cleaned")
        elif path is None or path.stat().st_size > MAX_LOG_BYTES:
            notes.append(f"left out {each.path}: it is missing, or larger than {MAX_LOG_BYTES // MIB} MiB")
        else:
            notes.append(f"packed the image {each.path} as it is")
            yield each.path, path.read_bytes()


def _own_log(folder: Path, name: str) -> Path | None:
    path = find_log(folder, name)
    plain = path == folder.resolve() / name  # reached through no link and no ".."
    return path if plain and name.startswith(f"{LOGS_FOLDER}/") else None


def _other_files(folder: Path) -> list[str]:
    """To tell the user. Pages and Allure's results are not worth a note: `report` makes them again."""
    entries = [*folder.glob("*"), *folder.glob(f"{LOGS_FOLDER}/*")]
    names = {path.relative_to(folder).as_posix() for path in entries if path.suffix not in (".html", ".zip")}
    return sorted(names - {RECORD_NAME, RESULTS_FOLDER, LOGS_FOLDER, COPIES_FOLDER, archive.MANIFEST_NAME})


def _hosts(run: Run) -> list[str]:
    used = [use.hostname for check in run.checks for use in check.device_uses]
    return list(dict.fromkeys([*(node.hostname for node in run.nodes), *used, socket.gethostname()]))


def _public_text(run: Run) -> str:
    versions = [text for node in run.nodes for text in (node.driver_version, node.cann_version, node.torch_npu_version)]
    subjects = [text or "" for subject in run.subjects for text in (subject.name, subject.version, subject.commit)]
    wording = {
        text for check in run.checks for text in (check.id, check.promise, *(m.name for m in check.measurements))
    }
    return " ".join([*versions, *subjects, *wording, *(node.soc_name for node in run.nodes)])


def _as_stored_today(run: Run) -> Run:
    """Older releases stored every argument, and a recipe's whole command."""
    checks = [replace(it, reproduce=f"ascend-hil recipe {REMOVED}") if it.area == RECIPE else it for it in run.checks]
    return replace(run, arguments=tuple(harmless_arguments(run.arguments)), checks=run.checks if run.job else checks)


def _values_in_old_commands(run: Run) -> set[str]:
    """A rank may have printed one."""
    commands = {check.reproduce for check in run.checks if check.area == RECIPE and not run.job}
    values = (word for command in commands for word in re.findall(r"""(?<=[=\[,:"])[^\s\[\]{},"']+""", command))
    return {value for value in values if not re.fullmatch(r"[-+\d.e]+", value)}
