"""One check of the record, as an Allure result."""

import dataclasses
import hashlib
from html import escape
from typing import Any

from ascend_hil.record.describe import NodeKind
from ascend_hil.record.model import Check, Defect, Measurement, Outcome, Run
from ascend_hil.report import facts
from ascend_hil.report.language import ENGLISH, Language
from ascend_hil.text import is_web_link, printable

_STATUS = {
    Outcome.PASSED: "passed",
    Outcome.FAILED: "failed",
    Outcome.ERROR: "broken",
    Outcome.CRASHED: "broken",
    Outcome.TIMED_OUT: "broken",
    Outcome.INTERRUPTED: "broken",
    Outcome.NOT_RUN: "unknown",
    Outcome.KNOWN_DEFECT: "skipped",  # as allure-pytest shows any expected failure
    Outcome.SKIPPED: "skipped",
    Outcome.NOT_COVERED: "skipped",
    Outcome.NOT_APPLICABLE: "skipped",
}
_SEVERITY_BY_LEVEL = {"quick": "critical", "standard": "normal", "full": "minor"}


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=16).hexdigest()


def milliseconds(seconds: float) -> int:
    return round(min(max(seconds, 0), 1e11) * 1000)  # within what a JavaScript date holds


def allure_result(run: Run, check: Check, attempt: int | None = None, lang: Language = ENGLISH) -> dict[str, Any]:
    """`attempt` renumbers the check, for a page that shows several runs."""
    check = dataclasses.replace(check, attempt=attempt) if attempt else check
    defect = next((known for known in run.defects if known.id == check.defect), None)
    parameters = _parameters(run, check)
    on_hardware = not check.needs.mocked and facts.node_kind(run.nodes, check.generation) is NodeKind.HARDWARE
    start = milliseconds(check.started or run.started)
    return {
        "uuid": digest(f"{run.id} {check.id} {check.attempt}"),
        "testCaseId": digest(check.id),
        "historyId": digest(f"{check.id} {parameters}"),
        "fullName": check.id,
        "name": check.title,
        "status": _STATUS[check.outcome],
        "statusDetails": _details(check, defect, lang),
        "descriptionHtml": _description(check, defect, parameters["node"], on_hardware, lang),
        "start": start,
        "stop": start + milliseconds(check.duration),
        "parameters": _pairs(parameters),
        "labels": _pairs(_labels(check, defect)),
        "links": _links(defect),
        "steps": [_step(measurement) for measurement in check.measurements],
    }


def _pairs(values: dict[str, str]) -> list[dict[str, str]]:
    return [{"name": name, "value": value} for name, value in values.items() if value]


def _parameters(run: Run, check: Check) -> dict[str, str]:
    """Allure folds results with equal parameters into one and shows the newest, which would hide failures."""
    node = "mocked" if check.needs.mocked else facts.node_kind(run.nodes, check.generation).value
    return {"generation": check.generation, "node": node, "attempt": str(check.attempt) if check.attempt > 1 else ""}


def _labels(check: Check, defect: Defect | None) -> dict[str, str]:
    test_title = check.id.partition("[")[0].rpartition("::")[2].removeprefix("test_").replace("_", " ")
    silent = defect is not None and defect.silent
    return {
        "check": check.id,
        "attempt": str(check.attempt),
        "parentSuite": check.area,
        "suite": "" if check.title == test_title else test_title,
        "area": check.area,
        "severity": "blocker" if silent else _SEVERITY_BY_LEVEL.get(check.level, "normal"),
        "level": check.level,
        "outcome": check.outcome.value,
        "fault": check.fault.value if check.fault else "",
        "defect": check.defect or "",
        "cause": check.explained_by or "",
    }


def _details(check: Check, defect: Defect | None, lang: Language) -> dict[str, Any]:
    if check.outcome is Outcome.PASSED:
        return {}
    known = check.outcome is Outcome.KNOWN_DEFECT
    parts = [
        "" if check.outcome is Outcome.FAILED else lang.phrase(facts.words(check.outcome)).capitalize(),
        check.message,
    ]
    if known and defect:
        parts[1] = f"{lang.phrase(defect.title)}\n{check.message}"
    return {"message": printable(": ".join(filter(None, parts))), "trace": printable(check.traceback), "known": known}


def _description(check: Check, defect: Defect | None, node: str, on_hardware: bool, lang: Language) -> str:
    node = lang.phrase(node)
    notes = {
        lang("Node"): node if on_hardware else lang("{node}; this result says nothing about Ascend hardware", node=node)
    }
    if defect:
        notes[f"{lang('Defect')} {defect.id}"] = f"{lang.phrase(defect.title)} ({lang.phrase(facts.severity(defect))})"
        notes[lang("Workaround")] = lang.phrase(defect.workaround)
        notes[lang("Fixed in")] = defect.fixed_in or ""
    notes[lang("No longer reproduces")] = ", ".join(check.no_longer_reproduces)
    lines = [f"<p>{escape(check.promise)}</p>"]
    for name, text in (*notes.items(), *check.observations.items()):
        lines += [f"<p><b>{escape(name)}:</b> {escape(text)}</p>"] if text else []
    if check.reproduce:
        lines.append(f"<p><b>{lang('Reproduce')}:</b></p><pre><code>{escape(check.reproduce)}</code></pre>")
    return printable("".join(lines))


def _links(defect: Defect | None) -> list[dict[str, str]]:
    if defect is None or not defect.link or not is_web_link(defect.link):
        return []
    return [{"type": "issue", "name": defect.id, "url": defect.link}]


def _step(measurement: Measurement) -> dict[str, str]:
    return {
        "name": f"{measurement.name}: {facts.describe_measurement(measurement)}",
        "status": "passed" if measurement.within_limit else "failed",
    }
