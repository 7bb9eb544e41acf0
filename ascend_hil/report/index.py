"""`index.html`: one page without scripts. This module gathers its data, and templates/index.html lays that out."""

import dataclasses
import functools
import re
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template
from jinja2.ext import Extension
from markupsafe import Markup

from ascend_hil import text
from ascend_hil.files import MIB, write_whole
from ascend_hil.gate.decide import Decision, GenerationVerdict, decide
from ascend_hil.gate.must_pass import load_must_pass
from ascend_hil.gate.policy import Policy, load_policy
from ascend_hil.gate.readiness import asks_about_its_node
from ascend_hil.gate.recipes import ShippedRecipes
from ascend_hil.record import describe
from ascend_hil.record.model import NOT_JUDGED, RECIPE, Check, Defect, Log, Outcome, Run, Stack, Subject
from ascend_hil.record.rule import Objection, Topic
from ascend_hil.record.store import LOGS_FOLDER, find_log, head_and_tail
from ascend_hil.report import facts, plots
from ascend_hil.report.answer import MAX_FAILURES, TONES, Answer
from ascend_hil.report.gate_answer import gate_answer
from ascend_hil.report.gate_output import across_generations, unmet_defects
from ascend_hil.report.job_answer import job_answer
from ascend_hil.report.language import ENGLISH, Language
from ascend_hil.report.node_answer import device_rows, differences, node_answer
from ascend_hil.report.review_output import review_answer

INDEX_NAME = "index.html"
_MAX_TEXT = 6000
_OUTCOME_TONES = {Outcome.PASSED: "good", Outcome.KNOWN_DEFECT: "warn"} | dict.fromkeys(facts.BROKEN, "bad")
COPIES_FOLDER = "index-logs"
_COPIED_BYTES = 4 * MIB
# A record may come from anyone. Its path must stay beside the page, and must not name a file that a browser would run.
_LINKABLE = re.compile(rf"(?:{LOGS_FOLDER}|{COPIES_FOLDER})/\w[\w.-]*\.(?:log|txt)", re.ASCII)


def default_policy(runs: Sequence[Run]) -> str:
    return "release" if any(not node.simulated for run in runs for node in run.nodes) else "ci"


def write_index(runs: Sequence[Run], out_folder: Path) -> Path:
    write_whole(out_folder / INDEX_NAME, index_page(runs))
    return out_folder / INDEX_NAME


def index_page(runs: Sequence[Run], policy: Policy | None = None, lang: Language = ENGLISH) -> str:
    return page_of(runs, *answer_for(runs, policy, lang=lang), lang=lang)


def answer_for(
    runs: Sequence[Run],
    policy: Policy | None = None,
    now: float | None = None,
    base: Run | None = None,
    previous: Sequence[Run] = (),
    lang: Language = ENGLISH,
    shipped: ShippedRecipes | None = None,
) -> tuple[Answer, Decision | None]:
    """The answer to the question that these runs were made for, with the gate's decision if it was the gate's."""
    if len(runs) == 1 and runs[0].review:
        return review_answer(runs[0], runs[0].review, lang), None
    if runs and all(run.job or {check.area for check in run.checks} == {RECIPE} for run in runs):
        return job_answer(runs, lang), None
    if len(runs) == 1 and asks_about_its_node(runs[0]) and not (policy or base or previous):
        return node_answer(runs[0], lang), None
    policy = policy or load_policy(default_policy(runs))
    must_pass = load_must_pass(Path(policy.must_pass))
    decision = decide(runs, policy, must_pass, time.time() if now is None else now, base, previous, shipped)
    return gate_answer(runs, decision, [base] if base else previous, lang), decision


def page_of(
    runs: Sequence[Run], answer: Answer, decision: Decision | None, pages: Sequence[Path] = (), lang: Language = ENGLISH
) -> str:
    """`pages` are the Allure pages beside it. Without a decision, the page has no verdicts and findings of the gate."""
    checks = [check for run in runs for check in run.checks]
    nodes = [node for run in runs for node in run.nodes]
    kinds = {name: describe.node_kind(nodes, name) for name in facts.generations(checks)}
    verdicts = decision.generations if decision else ()
    unmet = unmet_defects(verdicts)
    return _template(lang).render(
        runs=runs,
        checks=checks,
        nodes=nodes,
        area_header=[lang("Area"), *(f"{name.upper()}, {lang.phrase(kind)}" for name, kind in kinds.items())],
        answer=answer,
        decision=decision,
        pages={page.stem for page in pages},
        cards=[(own, _count_silent_defects(runs, own)) for own in verdicts],
        devices=device_rows(checks, lang),
        differences=differences(checks),
        allowed=_allowed_findings(decision) if decision else [],
        defects=_defects_by_exposure(runs, unmet, lang),
        unmet=unmet,
        not_judged=[(outcome, *reason) for outcome in NOT_JUDGED for reason in facts.reasons(checks, outcome)],
        reuse=_reused_launches(checks),
        tested=_tested(runs, lang),
        gauges=plots.gauge_table(checks),
        token_plots=plots.token_plots(checks),
    )


def with_logs(run: Run, path_of: Callable[[Log], str | None]) -> Run:
    """A copy for the index, in which failures name each log by its path from the page. None leaves a log out."""

    def moved(check: Check) -> Check:
        logs = tuple(Log(log.name, path) for log in check.logs if (path := path_of(log)))
        return dataclasses.replace(check, logs=logs)

    return dataclasses.replace(run, checks=[moved(c) if c.outcome in facts.BROKEN else c for c in run.checks])


def with_logs_beside(run: Run, run_folder: Path, out_folder: Path, number: int) -> Run:
    """Copies the logs of failures, unless the page is in the run's own folder. `number` keeps several runs apart."""
    copies: dict[Path, str] = {}

    def path_of(log: Log) -> str | None:
        source = find_log(run_folder, log.path)
        if source is None or run_folder.samefile(out_folder):
            return log.path if source else None
        if source not in copies:
            copies[source] = f"{COPIES_FOLDER}/{number}-{len(copies) + 1}.txt"
            (out_folder / COPIES_FOLDER).mkdir(exist_ok=True)
            write_whole(out_folder / copies[source], head_and_tail(source, _COPIED_BYTES))
        return copies[source]

    return with_logs(run, path_of)


def _count_silent_defects(runs: Sequence[Run], own: GenerationVerdict) -> int:
    silent = facts.silent_defects(runs, unmet_defects([own]))
    return sum(own.generation in facts.generations(checks) for _, checks in silent)


def _allowed_findings(decision: Decision) -> list[tuple[Objection, str]]:
    """Those that no other section shows, with their generations."""
    found = [(it, names) for it, names in across_generations(decision) if it.topic is Topic.OTHER and it.at_best.is_yes]
    return sorted(found, key=lambda pair: pair[0].at_best.rank)


def _defects_by_exposure(
    runs: Sequence[Run], unmet: Collection[str], lang: Language
) -> dict[str, list[tuple[Defect, list[Check]]]]:
    """`unmet` are the ids of those that none of the policy's recipes can meet."""
    groups = defaultdict(list)
    for defect, checks in sorted(facts.open_defects(runs), key=lambda pair: (pair[0].latent, pair[0].id in unmet)):
        who = lang.phrase(describe.WHO_MEETS[defect.exposure]) if defect.exposure else ""
        groups[lang("No listed recipe can meet these") if defect.id in unmet else who].append((defect, checks))
    return groups


def _reused_launches(checks: Sequence[Check]) -> list[tuple[tuple[str, str], list[str]]]:
    """For each pair of generations, the checks of one that were served by launches of the other."""
    generations = {check.id: check.generation for check in checks}
    pairs = defaultdict(list)
    for check in checks:
        for origin in dict.fromkeys(generations.get(name, "?") for name in facts.reused_from(check)):
            pairs[check.generation.upper(), origin.upper()].append(check.id)
    return sorted(pairs.items())


def _tested(runs: Sequence[Run], lang: Language) -> tuple[Collection[Stack], Collection[Subject], Collection[str]]:
    """Each stack and subject once, and a line for each node and model."""
    stacks = dict.fromkeys(run.stack for run in runs if run.stack)
    subjects = dict.fromkeys(subject for run in runs for subject in run.subjects)
    nodes = (f"{node.generation.upper()}: {facts.describe_node(node, lang)}" for run in runs for node in run.nodes)
    tiny = lang("tiny Qwen3.5 models, built by the suite")
    models = (lang("Model: {model}", model=run.model or tiny) for run in runs)
    return stacks, subjects, dict.fromkeys([*nodes, *models])


class _WithoutLayout(Extension):
    """A template's line breaks would show as gaps between inline elements."""

    def preprocess(self, source: str, name: str | None, filename: str | None = None) -> str:
        return re.sub(r"\n\s*", "", source) if name and name.endswith(".html") else source


@functools.cache
def _template(lang: Language) -> Template:
    """Every value is escaped, unless it is `Markup`."""
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        extensions=[_WithoutLayout],
        finalize=_printable,
    )
    environment.globals.update(_=lang, lang=lang, count=lang.count, phrase=lang.phrase, some=lang.some)
    environment.globals.update(figure=text.figure, moment=text.moment, one_line=text.one_line, shortened=_shortened)
    environment.globals.update(facts=facts, describe=describe, MAX_FAILURES=MAX_FAILURES)
    environment.globals.update(TONES=TONES, OUTCOME_TONES=_OUTCOME_TONES)
    environment.tests.update(web_link=text.is_web_link, log_link=_is_linkable)
    return environment.get_template(INDEX_NAME)


def _printable(value: object) -> object:
    return text.printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _shortened(whole: str) -> str:
    half = _MAX_TEXT // 2
    return whole if len(whole) <= _MAX_TEXT else f"{whole[:half]}\n[...]\n{whole[-half:]}"


def _is_linkable(path: str) -> bool:
    return _LINKABLE.fullmatch(path) is not None
