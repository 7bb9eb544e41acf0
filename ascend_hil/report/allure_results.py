"""Allure's results, made from the run record."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ascend_hil.record.logs import both_ends, find_log
from ascend_hil.record.model import Check, Outcome, Run
from ascend_hil.report.allure_check import allure_result, digest
from ascend_hil.report.language import ENGLISH, Language
from ascend_hil.report.plots import is_by_token, series_plot
from ascend_hil.text import printable

RESULTS_FOLDER = "allure-results"
_CAPTURED = ("stdout", "stderr", "log")  # in runs made with allure-pytest, only its results name these
_PASSING_LOG_BYTES = 8 * 1024  # every attachment ends up inside the one-file page
_FAILING_LOG_BYTES = 256 * 1024


def reconcile(run: Run, run_folder: Path) -> None:
    """Rewrite the run's results in place: exactly one for each check in the record."""
    folder = run_folder / RESULTS_FOLDER
    folder.mkdir(exist_ok=True)
    files, captured = _read_results(folder)
    for check in run.checks:
        key = (check.id, str(check.attempt))
        result = allure_result(run, check)
        result["attachments"] = [*captured.get(key, []), *_link_logs(check, run_folder, folder, result["uuid"])]
        name = files[key].pop() if files.get(key) else f"{result['uuid']}-result.json"
        (folder / name).write_text(json.dumps(result))
    for names in files.values():
        for name in names:
            (folder / name).unlink()
    write_run_errors(run, folder)


def export(run: Run, run_folder: Path, checks: list[tuple[Check, int]], out: Path, lang: Language = ENGLISH) -> None:
    """Results for a page, with plots and shortened logs. Each check comes with its attempt's number on that page."""
    results = run_folder / RESULTS_FOLDER
    _, captured = _read_results(results)
    for check, attempt in checks:
        result = allure_result(run, check, attempt, lang)
        logs = [(log.name, log.path) for log in check.logs]
        logs += [
            (a["name"], f"{RESULTS_FOLDER}/{a['source']}") for a in captured.get((check.id, str(check.attempt)), [])
        ]
        result["attachments"] = []
        room = _PASSING_LOG_BYTES if result["status"] == "passed" else _FAILING_LOG_BYTES
        for number, (name, kind, text) in enumerate(_contents(check, run_folder, logs, room)):
            source = f"{result['uuid']}-{number}-attachment.{'txt' if kind == 'text/plain' else 'svg'}"
            (out / source).write_text(text, encoding="utf-8")
            result["attachments"].append({"name": name, "source": source, "type": kind})
        (out / f"{result['uuid']}-result.json").write_text(json.dumps(result))
    write_run_errors(run, out)


def write_run_errors(run: Run, folder: Path) -> None:
    messages = [*run.errors, *([] if run.complete else [f"Run {run.id} is incomplete."])]
    path = folder / f"{digest(run.id)}-globals.json"
    if messages:
        path.write_text(json.dumps({"errors": [{"message": printable(message)} for message in messages]}))
    else:
        path.unlink(missing_ok=True)


def _read_results(folder: Path) -> tuple[dict[Any, list[str]], dict[Any, list[dict[str, str]]]]:
    """By check and attempt: the result files, and the output that pytest captured."""
    files: dict[Any, list[str]] = {}
    captured: dict[Any, list[dict[str, str]]] = {}
    for path in folder.glob("*-result.json"):
        key = None
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):  # cut off by a kill
            result = json.loads(path.read_bytes())
            labels = {label["name"]: label.get("value") for label in result["labels"]}
            key = (str(labels["check"]), str(labels["attempt"]))
            attached = [a for a in result.get("attachments", []) if a["name"] in _CAPTURED]
            captured.setdefault(key, []).extend(a for a in attached if not a["source"].startswith("log-"))
        files.setdefault(key, []).append(path.name)
    return files, captured


def _link_logs(check: Check, run_folder: Path, folder: Path, uuid: str) -> Iterator[dict[str, str]]:
    for number, log in enumerate(check.logs):
        source = f"log-{uuid}-{number}-attachment.txt"
        if path := find_log(run_folder, log.path):
            with contextlib.suppress(OSError):  # linked before, or a file system without hard links
                os.link(path, folder / source)
            if (folder / source).exists():
                yield {"name": log.name, "source": source, "type": "text/plain"}


def _contents(check: Check, folder: Path, logs: list[tuple[str, str]], room: int) -> Iterator[tuple[str, str, str]]:
    for measurement in check.measurements:
        if is_by_token(measurement) or (measurement.series and not measurement.within_limit):
            yield (
                f"Plot of {measurement.name}",
                "image/svg+xml",
                series_plot(measurement, check.outcome is Outcome.KNOWN_DEFECT),
            )
    for name, relative in logs:
        if (path := find_log(folder, relative)) and (text := both_ends(path, room)):
            yield name, "text/plain", printable(text)
