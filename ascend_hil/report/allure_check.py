"""One check of the record, as an Allure result."""

import dataclasses
import hashlib
from html import escape

from allure_commons.model2 import (
    ExecutableItem,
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
from ascend_hil.record.describe import NodeKind, describe_measurement, node_kind, severity, words
from ascend_hil.record.model import Check, Defect, Measurement, Outcome, Run
from ascend_hil.report import facts
from ascend_hil.report.language import ENGLISH, Language
from ascend_hil.text import is_web_link, one_line, printable

SEVERITY_BY_LEVEL = {"quick": Severity.CRITICAL, "standard": Severity.NORMAL, "full": Severity.MINOR}
_DEEPEST_STEP = 16


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=16).hexdigest()


def milliseconds(seconds: float) -> int:
    return round(min(max(seconds, 0), 1e11) * 1000)  # within what a JavaScript date holds


def allure_result(run: Run, check: Check, attempt: int | None = None, lang: Language = ENGLISH) -> TestResult:
    """`attempt` renumbers the check, for a page that shows several runs."""
    check = dataclasses.replace(check, attempt=attempt) if attempt else check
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


def unfinished_result(run: Run, why: str, lang: Language) -> TestResult:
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


def holder_of(result: TestResult, step: int | None) -> ExecutableItem:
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
        lines += [f"<p><b>{escape(name)}:</b> {escape(text)}</p>"] if text else []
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
