"""The middle of the index: failures, open defects, gaps and what was tested."""

from collections.abc import Sequence

from ascend_hil.record.model import Check, Defect, Run
from ascend_hil.report import facts
from ascend_hil.report.markup import Html, bullets, chip, join, link, section, table, tag
from ascend_hil.text import count, moment, some

_MAX_FAILURES = 30  # causes, for each generation
_MAX_TEXT = 6000


def failures(runs: Sequence[Run]) -> Html:
    checks = [check for run in runs for check in run.checks if check.outcome in facts.BROKEN]
    cards: list[Html] = []
    for generation in facts.generations(checks):
        causes = facts.failures_by_cause(check for check in checks if check.generation == generation)
        cards += [(_explained if group[0].explained_by else _failure)(group) for group in causes[:_MAX_FAILURES]]
        if rest := sum(map(len, causes[_MAX_FAILURES:])):
            cards.append(tag("p", f"{generation.upper()} has {count(rest, 'more failure')}; Allure's page lists them."))
    return section("failures", "Failures", *cards)


def _explained(checks: list[Check]) -> Html:
    generation = checks[0].generation
    labels = [chip(generation.upper(), "bad"), chip("environment fault", "plain")]
    ids = bullets(tag("code", name) for name in some(list(dict.fromkeys(check.id for check in checks)), 100))
    parts = [
        tag("h3", *labels, "Explained by a runtime check"),
        tag("p", f"{facts.describe_explained(checks)}. {facts.MEND_THE_CAUSE}"),
        tag("details", tag("summary", "Which checks"), ids, css="screen-only"),
    ]
    return tag("article", *parts, css="card bad", data_generation=generation)


def _failure(checks: list[Check]) -> Html:
    check = checks[0]
    labels = [chip(check.generation.upper(), "bad"), chip(facts.words(check.outcome), "bad")]
    labels += [chip(f"and {len(checks) - 1} more like it", "bad")] if len(checks) > 1 else []
    labels += [chip(f"{check.fault.value} fault", "plain")] if check.fault else []
    parts = [tag("h3", *labels, check.title), tag("p", check.promise, css="quiet")]
    parts += [tag("pre", _shortened("\n".join(facts.message_lines(check))))] if check.message else []
    parts.append(bullets(tag("code", name) for name in some(list(dict.fromkeys(c.id for c in checks)), 5)))
    if check.reproduce:
        parts.append(tag("p", "Reproduce: ", tag("code", check.reproduce)))
    if check.logs:
        parts.append(tag("p", "Logs: ", tag("code", ", ".join(some([log.path for log in check.logs], 4))), css="quiet"))
    if check.traceback:
        traceback = tag("pre", _shortened(check.traceback))
        parts.append(tag("details", tag("summary", "Traceback"), traceback, css="screen-only"))
    return tag("article", *parts, css="card bad", data_generation=check.generation)


def _shortened(text: str) -> str:
    half = _MAX_TEXT // 2
    return text if len(text) <= _MAX_TEXT else f"{text[:half]}\n[...]\n{text[-half:]}"


def open_defects(runs: Sequence[Run]) -> Html:
    gone = facts.no_longer_reproducing(check for run in runs for check in run.checks)
    notes = bullets(f"{name} no longer reproduces in {count(number, 'check')}." for name, number in gone.items())
    cards = [_defect(defect, checks) for defect, checks in facts.open_defects(runs)]
    return section("defects", "Open upstream defects", *cards, notes)


def _defect(defect: Defect, checks: list[Check]) -> Html:
    where = f"{count(len({check.id for check in checks}), 'check')} on {', '.join(facts.generations(checks)).upper()}"
    parts = [
        tag("h3", defect.title, " ", chip(facts.severity(defect), "warn" if defect.severity == "silent" else "plain")),
        tag("p", tag("b", "Workaround: "), defect.workaround),
    ]
    if defect.fixed_in:
        parts.append(tag("p", tag("b", "Fixed in: "), defect.fixed_in))
    parts.append(tag("small", tag("code", defect.id), f", shown by {where}. ", link(defect.link or "")))
    return tag("article", *parts, css="card warn")


def not_judged(checks: Sequence[Check]) -> Html:
    items = [
        join([chip(f"{number} {facts.words(outcome)}", "plain"), reason])
        for outcome in facts.NOT_JUDGED
        for reason, number in facts.reasons(checks, outcome)
    ]
    return section("not-covered", "What was not covered", bullets(some(items, 50)))


def stack(runs: Sequence[Run]) -> Html:
    notes = []
    for used in dict.fromkeys(run.stack for run in runs if run.stack):
        how = "enforced" if used.enforced else "the closest one; not enforced"
        notes += [tag("p", "Stack ", tag("b", used.name), f" ({how})."), bullets(used.differences)]
    rows: list[tuple[str, ...]] = []
    for subject in dict.fromkeys(subject for run in runs for subject in run.subjects):
        flags = [chip(f"stand-in for {subject.stand_in_for[:12]}", "warn")] if subject.stand_in_for else []
        flags += [chip("uncommitted changes", "warn")] if subject.dirty else []
        version = join([subject.version or "unknown", " ", *flags])
        rows.append((subject.name, version, join([tag("code", subject.commit or ""), tag("small", subject.location)])))
    nodes = (f"{node.generation.upper()}: {facts.describe_node(node)}" for run in runs for node in run.nodes)
    models = (f"Model: {run.model or 'tiny Qwen3.5 models, built by the suite'}" for run in runs)
    subjects = table(["Subject", "Version", "Commit and location"], rows)
    return section("stack", "What was tested", *notes, subjects, bullets(dict.fromkeys([*nodes, *models])))


def run_list(runs: Sequence[Run]) -> Html:
    rows = [
        (
            join([run.id, tag("small", moment(run.started))]),
            f"{count(len(run.checks), 'result')}, {'complete' if run.complete else 'incomplete'}",
            join(
                [
                    tag("code", " ".join(("pytest", *run.arguments))),
                    tag("small", f"ascend-hil {facts.describe_suite(run)}"),
                ]
            ),
        )
        for run in runs
    ]
    return section("runs", "Runs", table(["Run", "Extent", "Command"], rows))
