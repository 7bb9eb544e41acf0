"""Allure's results: one for each check of the run record, written by Allure's own logger."""

import contextlib
import dataclasses
import hashlib
import json
import mimetypes
import os
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path

from allure_commons.logger import AllureFileLogger
from allure_commons.model2 import (
    Attachment,
    ExecutableItem,
    GlobalError,
    Globals,
    Label,
    Link,
    Parameter,
    Status,
    StatusDetails,
    TestResult,
    TestStepResult,
)
from allure_commons.types import LinkType, Severity

from ascend_hil.errors import Cause
from ascend_hil.files import MIB
from ascend_hil.record.describe import NodeKind, describe_measurement, node_kind, severity, words
from ascend_hil.record.model import Check, Defect, Log, Measurement, Outcome, Run
from ascend_hil.record.store import RESULTS_FOLDER, find_log, head_and_tail
from ascend_hil.report import facts
from ascend_hil.report.language import ENGLISH, Language
from ascend_hil.report.plots import is_by_token, series_plot
from ascend_hil.text import is_web_link, one_line, printable

_CAPTURED = ("stdout", "stderr", "log")  # in a run of format 1, only its results name these
_PASSING_LOG_BYTES = 8 * 1024  # every attachment ends up inside the one-file page
_FAILING_LOG_BYTES = 256 * 1024
_LARGEST_ATTACHMENT = 4 * MIB
_TEXT = "text/plain"
SEVERITY_BY_LEVEL = {"quick": Severity.CRITICAL, "standard": Severity.NORMAL, "full": Severity.MINOR}
_DEEPEST_STEP = 16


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
                _step_or_result(result, step).attachments.append(
                    Attachment(one_line(name), source, one_line(media_type))
                )
        results.append(result)
    _write(logger, [run], results, "", ENGLISH)
    for path in earlier:
        path.unlink()


def export(
    runs: Sequence[tuple[Run, Path]], generation: str, out: Path, why_not_yes: str = "", lang: Language = ENGLISH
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
            on_the_page = dataclasses.replace(check, logs=logs, attempt=attempts[check.id])
            results.append(_page_result(run, folder, on_the_page, out, lang))
    _write(logger, [run for run, _ in runs], results, why_not_yes, lang)
    return results


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=16).hexdigest()


def milliseconds(seconds: float) -> int:
    return round(min(max(seconds, 0), 1e11) * 1000)  # within what a JavaScript date holds


def allure_result(run: Run, check: Check, lang: Language = ENGLISH) -> TestResult:
    defect = next((known for known in run.defects if known.id == check.defect), None)
    parameters = _parameters(run, check)
    on_hardware = not check.needs.mocked and node_kind(run.nodes, check.generation) is NodeKind.HARDWARE
    start = milliseconds(check.started or run.started)
    return TestResult(
        uuid=digest(f"{run.id} {check.id} {check.attempt}"),
        testCaseId=digest(check.id),
        historyId=digest(f"{check.id} {parameters}"),
        fullName=printable(check.id),
        name=printable(check.title),
        status=_status(check),
        statusDetails=_details(check, defect, lang),
        descriptionHtml=_description(check, defect, parameters["node"], on_hardware, lang),
        start=start,
        stop=start + milliseconds(check.duration),
        parameters=[Parameter(name, printable(value)) for name, value in parameters.items() if value],
        labels=[Label(name, printable(value)) for name, value in _labels(check, defect).items() if value],
        links=_links(defect),
        steps=[*_own_steps(check), *map(_step, check.measurements)],
    )


def _page_result(run: Run, run_folder: Path, check: Check, out: Path, lang: Language) -> TestResult:
    """With plots and shortened logs, which go to `out`."""
    result = allure_result(run, check, lang)
    for number, (name, media_type, content, step) in enumerate(_contents(check, run_folder)):
        source = f"{result.uuid}-{number}-attachment{_suffix(media_type)}"
        (out / source).write_bytes(content.encode() if isinstance(content, str) else content)
        _step_or_result(result, step).attachments.append(Attachment(one_line(name), source, one_line(media_type)))
    return result


def _write(
    logger: AllureFileLogger, runs: Sequence[Run], results: list[TestResult], why_not_yes: str, lang: Language
) -> None:
    """Allure's ring counts only results. Where they are all good and the run is not, one more result says why."""
    errors = [message for run in runs for message in _run_errors(run)]
    for result in results:
        logger.report_result(result)
    if (why_not_yes or errors) and all(result.status in (Status.PASSED, Status.SKIPPED) for result in results):
        logger.report_result(_unfinished_result(runs[-1], "\n".join(filter(None, [why_not_yes, *errors])), lang))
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
        if (path := find_log(folder, log.path)) and (text := head_and_tail(path, room)):
            yield log.name, _TEXT, printable(text), None
    for each in check.attachments:
        if (path := find_log(folder, each.path)) is None:
            yield each.name, _TEXT, "[left out; the original run folder has it]", each.step
        elif path.stat().st_size > _LARGEST_ATTACHMENT and not each.is_text:
            yield each.name, _TEXT, "[too large for this page; the run folder has it]", each.step
        else:
            content = printable(head_and_tail(path, _LARGEST_ATTACHMENT)) if each.is_text else path.read_bytes()
            yield each.name, each.media_type, content, each.step


def _unfinished_result(run: Run, why: str, lang: Language) -> TestResult:
    """What stands for the checks that the record lacks."""
    start = milliseconds(run.started)
    return TestResult(
        uuid=digest(run.id),
        historyId=digest("not fully checked"),
        name=lang("Not fully checked"),
        status=Status.BROKEN,
        statusDetails=StatusDetails(message=printable(why)),
        start=start,
        stop=start,
        labels=[Label("outcome", Outcome.NOT_RUN.value)],
    )


def _step_or_result(result: TestResult, step: int | None) -> ExecutableItem:
    """The check's own step of that index, or else the result."""
    pending = list(result.steps) if step is not None else []
    while pending:
        candidate = pending.pop()
        if candidate.id == str(step):
            return candidate
        pending += candidate.steps
    return result


def _status(check: Check) -> str:
    """Allure's rate leaves out skipped and unknown results, so a check that was not judged is broken."""
    if check.outcome is Outcome.PASSED:
        return Status.PASSED
    if check.outcome in (Outcome.FAILED, Outcome.KNOWN_DEFECT):
        return Status.FAILED
    too_old = check.excuse is not None and check.excuse.cause is Cause.RELEASE_TOO_OLD
    if check.outcome is Outcome.NOT_APPLICABLE and not too_old:  # there is nothing to judge
        return Status.SKIPPED
    return Status.BROKEN


def _parameters(run: Run, check: Check) -> dict[str, str]:
    """Allure folds results with equal parameters into one and shows the newest, which would hide failures."""
    node = "mocked" if check.needs.mocked else node_kind(run.nodes, check.generation).value
    return {"generation": check.generation, "node": node, "attempt": str(check.attempt) if check.attempt > 1 else ""}


def _labels(check: Check, defect: Defect | None) -> dict[str, str]:
    test_title = check.id.partition("[")[0].rpartition("::")[2].removeprefix("test_").replace("_", " ")
    silent = defect is not None and defect.changes_results
    return {
        "check": check.id,
        "attempt": str(check.attempt),
        "parentSuite": check.area,
        "suite": "" if check.title == test_title else test_title,
        "area": check.area,
        "severity": (Severity.BLOCKER if silent else SEVERITY_BY_LEVEL.get(check.level, Severity.NORMAL)).value,
        "level": check.level,
        "outcome": check.outcome.value,
        "fault": check.fault.value if check.fault else "",
        "defect": check.defect or "",
        "cause": check.explained_by or "",
    }


def _details(check: Check, defect: Defect | None, lang: Language) -> StatusDetails | None:
    """Never with `known`: Allure 3 takes that for "accepted", and leaves the failure out of its ring."""
    if check.outcome is Outcome.PASSED:
        return None
    outcome = "" if check.outcome is Outcome.FAILED else lang.phrase(words(check.outcome)).capitalize()
    message = check.message
    if check.outcome is Outcome.KNOWN_DEFECT and defect:
        message = f"{lang.phrase(defect.title)}\n{message}"
    return StatusDetails(
        message=printable(": ".join(filter(None, [outcome, message]))), trace=printable(check.traceback)
    )


def _description(check: Check, defect: Defect | None, node: str, on_hardware: bool, lang: Language) -> str:
    node = lang.phrase(node)
    notes = {
        lang("Node"): node if on_hardware else lang("{node}; this result says nothing about Ascend hardware", node=node)
    }
    if defect:
        notes[f"{lang('Defect')} {defect.id}"] = f"{lang.phrase(defect.title)} ({lang.phrase(severity(defect))})"
        notes[lang("Workaround")] = lang.phrase(defect.workaround)
        notes[lang("Fixed in")] = defect.fixed_in or ""
    notes[lang("No longer reproduces")] = ", ".join(check.no_longer_reproduces)
    notes[lang("Launch reused from")] = ", ".join(facts.reused_from(check))
    lines = [f"<p>{escape(check.promise)}</p>"]
    for name, text in (*notes.items(), *check.observations.items()):
        if text:
            lines.append(f"<p><b>{escape(name)}:</b> {escape(text)}</p>")
    if check.reproduce:
        lines.append(f"<p><b>{lang('Reproduce')}:</b></p><pre><code>{escape(check.reproduce)}</code></pre>")
    return printable("".join(lines))


def _links(defect: Defect | None) -> list[Link]:
    if defect is None or not defect.link or not is_web_link(defect.link):
        return []
    return [Link(LinkType.ISSUE, printable(defect.link), printable(defect.id))]


def _own_steps(check: Check) -> list[TestStepResult]:
    """Those of `allure.step`, as a tree."""
    top: list[TestStepResult] = []
    made: dict[int | None, tuple[list[TestStepResult], int]] = {}  # by index: its children, and their depth
    for index, step in enumerate(check.steps):
        start = milliseconds(step.started)
        result = TestStepResult(
            id=str(index),
            name=one_line(step.title),
            status=Status.PASSED if step.error is None else Status.FAILED,
            statusDetails=StatusDetails(message=one_line(step.error)) if step.error else None,
            start=start,
            stop=start + milliseconds(step.duration),
        )
        siblings, depth = made.get(step.parent, (top, 0))
        siblings.append(result)
        made[index] = (result.steps, depth + 1) if depth < _DEEPEST_STEP else (siblings, depth)
    return top


def _step(measurement: Measurement) -> TestStepResult:
    return TestStepResult(
        name=printable(f"{measurement.name}: {describe_measurement(measurement)}"),
        status=Status.PASSED if measurement.within_limit else Status.FAILED,
    )
