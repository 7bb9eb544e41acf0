"""`index.html`: one page without scripts."""

import time
from collections.abc import Sequence
from pathlib import Path

from markupsafe import Markup

from ascend_hil.files import write_whole
from ascend_hil.gate.decision import Decision
from ascend_hil.gate.policy import Policy
from ascend_hil.gate.policy_files import load_policy
from ascend_hil.gate.readiness import asks_about_its_node
from ascend_hil.gate.recipes import Shipped
from ascend_hil.record.model import RECIPE, Run
from ascend_hil.report import index_details, index_measurements, index_verdict
from ascend_hil.report.answer import Answer
from ascend_hil.report.gate_output import unmet_defects
from ascend_hil.report.job_answer import job_answer
from ascend_hil.report.language import ENGLISH, Language
from ascend_hil.report.node_answer import devices_section, differences_section, node_answer
from ascend_hil.report.rendering import render
from ascend_hil.report.review_answer import review_answer
from ascend_hil.report.shipping import judged, shipping_answer

INDEX_NAME = "index.html"


def default_policy(runs: Sequence[Run]) -> str:
    return "release" if any(not node.simulated for run in runs for node in run.nodes) else "ci"


def write_index(
    runs: Sequence[Run],
    out_folder: Path,
    policy: Policy | None = None,
    pages: Sequence[Path] = (),
    now: float | None = None,
) -> Path:
    """`pages` are the Allure pages beside it. `now` is the time of the verdict."""
    write_whole(out_folder / INDEX_NAME, index_page(runs, policy, pages, now))
    return out_folder / INDEX_NAME


def index_page(
    runs: Sequence[Run],
    policy: Policy | None = None,
    pages: Sequence[Path] = (),
    now: float | None = None,
    lang: Language = ENGLISH,
) -> str:
    return page_of(runs, *answer_for(runs, policy, now, lang=lang), pages, lang)


def answer_for(
    runs: Sequence[Run],
    policy: Policy | None = None,
    now: float | None = None,
    base: Run | None = None,
    previous: Sequence[Run] = (),
    lang: Language = ENGLISH,
    shipped: Shipped | None = None,
) -> tuple[Answer, Decision | None]:
    """The answer to the question that these runs were made for, with the gate's decision if it was the gate's."""
    if len(runs) == 1 and runs[0].review:
        return review_answer(runs[0], runs[0].review, lang), None
    if runs and all(run.job or {check.area for check in run.checks} == {RECIPE} for run in runs):
        return job_answer(runs, lang), None
    if len(runs) == 1 and asks_about_its_node(runs[0]) and not (policy or base or previous):
        return node_answer(runs[0], lang), None
    policy = policy or load_policy(default_policy(runs))
    decision = judged(runs, policy, time.time() if now is None else now, base, previous, shipped)
    return shipping_answer(runs, decision, [base] if base else previous, lang), decision


def page_of(
    runs: Sequence[Run],
    answer: Answer,
    decision: Decision | None,
    pages: Sequence[Path] = (),
    lang: Language = ENGLISH,
) -> str:
    """Without a decision, the page has none of the gate's verdicts and findings."""
    checks = [check for run in runs for check in run.checks]
    sections = [
        index_verdict.cards(runs, decision, {page.stem for page in pages}, lang),
        devices_section(checks, lang),
        index_details.failures(runs, lang),
        differences_section(checks, lang),
        index_verdict.findings(decision, lang=lang) if decision else Markup(),
        index_verdict.areas(runs, checks, lang),
        index_details.open_defects(runs, lang, unmet_defects(decision.generations if decision else ())),
        index_details.not_judged(checks, lang),
        index_details.reuse(checks, lang),
        index_details.stack(runs, lang),
        index_measurements.against_limits(checks, lang),
        index_measurements.by_token(checks, lang),
        index_details.run_list(runs, lang),
    ]
    top = index_verdict.top(runs, answer, decision, lang)
    return render(INDEX_NAME, lang=lang, answer=answer, sections=[top, *sections])
