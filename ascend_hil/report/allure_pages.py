"""One self-contained Allure page for each generation, with its history.

The history has a file for each generation of each rendered run. Allure itself appends to a single file, so rendering
a run twice would make it its own predecessor.
"""

import contextlib
import json
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from allure_commons.model2 import TestResult

from ascend_hil.errors import HilError
from ascend_hil.files import temporary_folder, write_whole
from ascend_hil.node.generations import GENERATIONS, OTHER
from ascend_hil.record.describe import node_kind
from ascend_hil.record.model import Outcome, Run
from ascend_hil.report import allure_results, allure_tool, facts
from ascend_hil.report.allure_results import digest, milliseconds
from ascend_hil.report.language import ENGLISH, Language, catalogue
from ascend_hil.text import moment, one_line

_PAGES = (*GENERATIONS, OTHER)
_RENDER_SECONDS = 600
# Allure 3 adds Google's tag whatever ALLURE_NO_ANALYTICS says: https://github.com/allure-framework/allure3/issues/476
_ANALYTICS = re.compile(
    r'<script async src="https://www\.googletagmanager\.com[^>]*></script>\s*<script>[^<]*</script>'
)
_REMOTE = re.compile(r"""<(?:script|link|img|iframe)\b[^>]{0,200}\b(?:src|href)=["'](?:https?:)?//""")
_NOTHING_REMOTE = (
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src data: blob: 'unsafe-inline' 'unsafe-eval'; form-action 'none'\">"
)
_HISTORY_LENGTH = 10


def render_pages(
    runs: Sequence[tuple[Run, Path]],
    why_not_yes: Callable[[str], str],
    out_folder: Path,
    history_folder: Path | None,
    lang: Language = ENGLISH,
) -> list[Path]:
    """`runs` pairs each record with the folder of its logs. `why_not_yes` says why a generation's answer is not yes."""
    allure = allure_tool.command()
    oldest_first = sorted(runs, key=lambda pair: pair[0].started)
    present = {check.generation for run, _ in runs for check in run.checks}

    def render(generation: str) -> Path:
        own = [(run, folder) for run, folder in oldest_first if any(c.generation == generation for c in run.checks)]
        page = out_folder / f"{generation}.html"
        write_whole(page, _offline(_render(allure, own, generation, why_not_yes(generation), history_folder, lang)))
        return page

    with ThreadPoolExecutor() as pool:
        return list(pool.map(render, [name for name in _PAGES if name in present]))


def _render(
    allure: list[str],
    runs: list[tuple[Run, Path]],
    generation: str,
    why_not_yes: str,
    history_folder: Path | None,
    lang: Language,
) -> str:
    latest = runs[-1][0]
    entry = _history_entry(history_folder, latest, generation) if history_folder else None
    with temporary_folder("ascend-hil-allure-") as scratch:
        results = allure_results.export(runs, generation, scratch / "results", why_not_yes, lang)
        settings = _heading([run for run, _ in runs], generation, lang) | {"knownIssues": _known_issues(results)}
        (scratch / "page.json").write_text(json.dumps(settings))
        if entry:
            _write_history(entry, scratch / "history.jsonl")
        arguments = [*allure, "generate", "results", "--config", str(allure_tool.SETTINGS / "allurerc.mjs")]
        problem = allure_tool.run_tool(arguments, scratch, _RENDER_SECONDS)
        page = scratch / "page" / "index.html"
        if problem or not page.is_file():
            raise HilError(
                f"Allure did not render {generation}.html ({problem or 'no output'})", "Try it with Node 22."
            )
        if entry:
            _keep_history(scratch / "history.jsonl", entry, latest)
        return page.read_text(encoding="utf-8")


def _known_issues(results: Sequence[TestResult]) -> list[dict[str, Any]]:
    """A rule of Allure's for each known defect. Its resolution `issue` is the only one that stays in the ring."""
    rules: dict[str, dict[str, Any]] = {}
    for result in results:
        labels = {label.name: label.value for label in result.labels}
        if labels["outcome"] == Outcome.KNOWN_DEFECT and (defect := one_line(labels.get("defect", ""))):
            heading = result.statusDetails.message.partition("\n")[0]
            rule = {
                "resolution": "issue",
                "issue": {"id": defect, "type": "defect"},
                "comment": heading,
                "messageRegexp": f"^{re.escape(heading)}",  # another attempt at the same check may fail otherwise
                "testCaseId": [],
            }
            rules.setdefault(defect, rule)["testCaseId"].append(result.testCaseId)
    return list(rules.values())


def _heading(runs: list[Run], generation: str, lang: Language) -> dict[str, object]:
    nodes = [node for run in runs for node in run.nodes if node.generation == generation]
    rows = []
    for node in nodes:
        rows += [(lang("Node"), lang("simulated") if node.simulated else node.hostname), (lang("Chip"), node.soc_name)]
        rows += [
            (lang("Driver"), node.driver_version),
            ("CANN", node.cann_version),
            ("torch_npu", node.torch_npu_version),
        ]
    for run in runs:
        rows.append(
            (lang("Run"), f"{run.id}, {moment(run.started)}{'' if run.complete else ', ' + lang('incomplete')}")
        )
        rows += [(subject.name, facts.describe_subject(subject, lang)) for subject in run.subjects]
    variables: dict[str, dict[str, None]] = {}
    for name, value in rows:
        variables.setdefault(one_line(name), {})[one_line(value)] = None
    kind = lang.phrase(node_kind(nodes, generation))
    return {
        "name": lang("ascend-hil: {generation}, {kind} node", generation=generation.upper(), kind=kind),
        "language": lang.code,
        "wording": catalogue(lang.code).get("allure", {}),
        "variables": {name: "; ".join(values) for name, values in variables.items()},
    }


def _offline(page: str) -> str:
    page = _ANALYTICS.sub("", page).replace("<head>", f"<head>{_NOTHING_REMOTE}", 1)
    if remote := _REMOTE.search(page):
        raise HilError(f"Allure's page would load a remote file ({remote[0]})", "Reinstall the pinned Allure.")
    return page


def _history_entry(history_folder: Path, run: Run, generation: str) -> Path:
    return history_folder / generation / f"{milliseconds(run.started):015}-{digest(run.id)[:8]}.json"


def _write_history(entry: Path, allure_file: Path) -> None:
    """Give Allure the entries that precede this one. A damaged entry is left out."""
    lines = []
    for path in sorted(path for path in entry.parent.glob("*.json") if path < entry)[-_HISTORY_LENGTH:]:
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            point = json.loads(path.read_bytes())
            if point["testResults"]:
                lines.append(json.dumps(point) + "\n")
    allure_file.write_text("".join(lines))


def _keep_history(allure_file: Path, entry: Path, run: Run) -> None:
    """Store the entry that Allure has appended. History is a convenience, so a read-only folder is no error."""
    point = json.loads(allure_file.read_bytes().splitlines()[-1])
    point["timestamp"] = milliseconds(run.started)
    for result in point["testResults"].values():  # each later page embeds every entry
        result.pop("trace", None)
        result["labels"] = []
    with contextlib.suppress(OSError, HilError):
        entry.parent.mkdir(parents=True, exist_ok=True)
        write_whole(entry, json.dumps(point))
        for old in sorted(entry.parent.glob("*.json"))[: -_HISTORY_LENGTH - 1]:
            old.unlink()
