"""Allure's results, made from the run record and written by Allure's own logger."""

import contextlib
import dataclasses
import json
import mimetypes
import os
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from allure_commons.logger import AllureFileLogger
from allure_commons.model2 import Attachment, GlobalError, Globals, Status, TestResult

from ascend_hil.files import MIB
from ascend_hil.record.logs import RESULTS_FOLDER, both_ends, find_log
from ascend_hil.record.model import Check, Log, Outcome, Run
from ascend_hil.report.allure_check import allure_result, holder_of, unfinished_result
from ascend_hil.report.language import ENGLISH, Language
from ascend_hil.report.plots import is_by_token, series_plot
from ascend_hil.text import one_line, printable

_CAPTURED = ("stdout", "stderr", "log")  # in a run of format 1, only its results name these
_PASSING_LOG_BYTES = 8 * 1024  # every attachment ends up inside the one-file page
_FAILING_LOG_BYTES = 256 * 1024
_LARGEST_ATTACHMENT = 4 * MIB
_TEXT = "text/plain"


def reconcile(run: Run, run_folder: Path) -> None:
    """Rewrite the run's results: one for each check in the record, with its whole logs."""
    folder = run_folder / RESULTS_FOLDER
    logger, captured = AllureFileLogger(folder), _captured_output(folder)
    earlier = [*folder.glob("*-result.json"), *folder.glob("*-globals.json")]
    results = []
    for check in run.checks:
        result = allure_result(run, check)
        result.attachments += captured.get((check.id, str(check.attempt)), [])
        files: list[tuple[str, str, str, int | None]] = [(log.name, log.path, _TEXT, None) for log in check.logs]
        files += [(each.name, each.path, each.media_type, each.step) for each in check.attachments]
        for number, (name, relative, media_type, step) in enumerate(files):
            source = f"log-{result.uuid}-{number}-attachment{_suffix(media_type)}"
            if path := find_log(run_folder, relative):
                _link(path, folder / source)
                holder_of(result, step).attachments.append(Attachment(one_line(name), source, one_line(media_type)))
        results.append(result)
    _write(logger, [run], results, "", ENGLISH)
    for path in earlier:
        path.unlink()


def _page_result(run: Run, run_folder: Path, check: Check, attempt: int, out: Path, lang: Language) -> TestResult:
    """With plots and shortened logs, which go to `out`. `attempt` is its number on that page."""
    result = allure_result(run, check, attempt, lang)
    for number, (name, media_type, content, step) in enumerate(_contents(check, run_folder)):
        source = f"{result.uuid}-{number}-attachment{_suffix(media_type)}"
        (out / source).write_bytes(content.encode() if isinstance(content, str) else content)
        holder_of(result, step).attachments.append(Attachment(one_line(name), source, one_line(media_type)))
    return result


def export(
    runs: Sequence[tuple[Run, Path]], generation: str, out: Path, doubt: str = "", lang: Language = ENGLISH
) -> list[TestResult]:
    """Results for a page. Attempts are numbered across the runs, so that a later pass stands beside a failure."""
    logger, results = AllureFileLogger(out), []
    attempts: Counter[str] = Counter()
    for run, folder in runs:
        captured = _captured_output(folder / RESULTS_FOLDER)
        for check in (check for check in run.checks if check.generation == generation):
            attempts[check.id] += 1
            output = captured.get((check.id, str(check.attempt)), [])
            logs = (*check.logs, *(Log(each.name, f"{RESULTS_FOLDER}/{each.source}") for each in output))
            results.append(
                _page_result(run, folder, dataclasses.replace(check, logs=logs), attempts[check.id], out, lang)
            )
    _write(logger, [run for run, _ in runs], results, doubt, lang)
    return results


def _write(
    logger: AllureFileLogger, runs: Sequence[Run], results: list[TestResult], doubt: str, lang: Language
) -> None:
    """Allure's ring counts only results. Where they are all good and the run is not, one more result says why."""
    errors = [message for run in runs for message in _run_errors(run)]
    for result in results:
        logger.report_result(result)
    if (doubt or errors) and all(result.status in (Status.PASSED, Status.SKIPPED) for result in results):
        logger.report_result(unfinished_result(runs[-1], "\n".join(filter(None, [doubt, *errors])), lang))
    if errors:
        logger.report_globals(Globals(errors=[GlobalError(message=message) for message in errors]))


def _run_errors(run: Run) -> Iterable[str]:
    return map(printable, [*run.errors, *([] if run.complete else [f"Run {run.id} is incomplete."])])


def _captured_output(folder: Path) -> dict[tuple[str, str], list[Attachment]]:
    """By check and attempt."""
    captured: dict[tuple[str, str], list[Attachment]] = {}
    for path in folder.glob("*-result.json"):
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):  # cut off by a kill
            result = json.loads(path.read_bytes())
            labels = {label["name"]: label.get("value") for label in result["labels"]}
            captured.setdefault((str(labels["check"]), str(labels["attempt"])), []).extend(
                Attachment(each["name"], printable(each["source"]), _TEXT)
                for each in result.get("attachments", [])
                if each["name"] in _CAPTURED and not each["source"].startswith("log-")
            )
    return captured


def _link(path: Path, link: Path) -> None:
    try:
        os.link(path, link)
    except FileExistsError:
        pass
    except OSError:  # a file system without hard links
        shutil.copyfile(path, link)


def _suffix(media_type: str) -> str:
    return mimetypes.guess_extension(media_type) or ""


def _contents(check: Check, folder: Path) -> Iterator[tuple[str, str, str | bytes, int | None]]:
    """The name, media type, content and step of each attachment."""
    for measurement in check.measurements:
        if is_by_token(measurement) or (measurement.series and not measurement.within_limit):
            plot = series_plot(measurement, check.outcome is Outcome.KNOWN_DEFECT)
            yield f"Plot of {measurement.name}", "image/svg+xml", plot, None
    room = _PASSING_LOG_BYTES if check.outcome is Outcome.PASSED else _FAILING_LOG_BYTES
    for log in check.logs:
        if (path := find_log(folder, log.path)) and (text := both_ends(path, room)):
            yield log.name, _TEXT, printable(text), None
    for each in check.attachments:
        if (path := find_log(folder, each.path)) is None:
            yield each.name, _TEXT, "[left out; the original run folder has it]", each.step
        elif path.stat().st_size > _LARGEST_ATTACHMENT and not each.is_text:
            yield each.name, _TEXT, "[too large for this page; the run folder has it]", each.step
        else:
            content = printable(both_ends(path, _LARGEST_ATTACHMENT)) if each.is_text else path.read_bytes()
            yield each.name, each.media_type, content, each.step
