"""One self-contained Allure page for each generation."""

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
from ascend_hil.report import allure_history, allure_results, allure_tool, facts
from ascend_hil.report.language import ENGLISH, Language, catalogue
from ascend_hil.text import moment, one_line

PAGES = (*GENERATIONS, OTHER)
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


def render_pages(
    runs: Sequence[tuple[Run, Path]],
    doubt: Callable[[str], str],
    out_folder: Path,
    history_folder: Path | None,
    lang: Language = ENGLISH,
) -> list[Path]:
    """`runs` pairs each record with the folder of its logs. `doubt` says why a generation's answer is not yes."""
    allure = allure_tool.command()
    oldest_first = sorted(runs, key=lambda pair: pair[0].started)
    present = {check.generation for run, _ in runs for check in run.checks}

    def render(generation: str) -> Path:
        own = [(run, folder) for run, folder in oldest_first if any(c.generation == generation for c in run.checks)]
        page = out_folder / f"{generation}.html"
        write_whole(page, _offline(_render(allure, own, generation, doubt(generation), history_folder, lang)))
        return page

    with ThreadPoolExecutor() as pool:
        return list(pool.map(render, [name for name in PAGES if name in present]))


def _render(
    allure: list[str],
    runs: list[tuple[Run, Path]],
    generation: str,
    doubt: str,
    history_folder: Path | None,
    lang: Language,
) -> str:
    latest = runs[-1][0]
    entry = allure_history.entry_path(history_folder, latest, generation) if history_folder else None
    with temporary_folder("ascend-hil-allure-") as scratch:
        results = allure_results.export(runs, generation, scratch / "results", doubt, lang)
        settings = _heading([run for run, _ in runs], generation, lang) | {"knownIssues": _known_issues(results)}
        (scratch / "page.json").write_text(json.dumps(settings))
        if entry:
            allure_history.write_earlier(entry, scratch / "history.jsonl")
        arguments = [*allure, "generate", "results", "--config", str(allure_tool.SETTINGS / "allurerc.mjs")]
        problem = allure_tool.run_tool(arguments, scratch, _RENDER_SECONDS)
        page = scratch / "page" / "index.html"
        if problem or not page.is_file():
            raise HilError(
                f"Allure did not render {generation}.html ({problem or 'no output'})", "Try it with Node 22."
            )
        if entry:
            allure_history.keep_latest(scratch / "history.jsonl", entry, latest)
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
