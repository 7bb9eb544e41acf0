"""The middle of the index: failures, known defects, gaps and what was tested."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from markupsafe import Markup

from ascend_hil.record.describe import WHO_MEETS
from ascend_hil.record.model import NOT_JUDGED, Check, Run
from ascend_hil.report import facts
from ascend_hil.report.blockers import MAX_FAILURES
from ascend_hil.report.language import ENGLISH, Language
from ascend_hil.report.rendering import macro

_TEMPLATE = "details.html"
_MAX_REASONS = 50


def failures(runs: Sequence[Run], lang: Language = ENGLISH) -> Markup:
    causes = facts.failures_by_cause(check for run in runs for check in run.checks)
    return macro(_TEMPLATE, "failures", causes[:MAX_FAILURES], sum(map(len, causes[MAX_FAILURES:])), lang=lang)


def open_defects(runs: Sequence[Run], lang: Language = ENGLISH, unmet: Collection[str] = ()) -> Markup:
    """`unmet` are the ids of those that none of the policy's recipes can meet."""
    gone = facts.no_longer_reproducing(check for run in runs for check in run.checks)
    notes = [
        lang("{defect} no longer reproduces in {checks}.", defect=name, checks=lang.count(number, "check"))
        for name, number in gone.items()
    ]
    kinds = defaultdict(list)
    for defect, checks in sorted(facts.open_defects(runs), key=lambda pair: (pair[0].latent, pair[0].id in unmet)):
        who = lang.phrase(WHO_MEETS[defect.exposure]) if defect.exposure else ""
        kinds[lang("No listed recipe can meet these") if defect.id in unmet else who].append((defect, checks))
    return macro(_TEMPLATE, "open_defects", kinds, unmet, notes, lang=lang)


def not_judged(checks: Sequence[Check], lang: Language = ENGLISH) -> Markup:
    reasons = [(outcome, *reason) for outcome in NOT_JUDGED for reason in facts.reasons(checks, outcome)]
    return macro(_TEMPLATE, "not_judged", reasons[:_MAX_REASONS], len(reasons[_MAX_REASONS:]), lang=lang)


def reuse(checks: Sequence[Check], lang: Language = ENGLISH) -> Markup:
    """For each pair of generations, the checks of one that were served by launches of the other."""
    generations = {check.id: check.generation for check in checks}
    pairs = defaultdict(list)
    for check in checks:
        for origin in dict.fromkeys(generations.get(name, "?") for name in facts.reused_from(check)):
            pairs[check.generation.upper(), origin.upper()].append(check.id)
    return macro(_TEMPLATE, "reuse", sorted(pairs.items()), lang=lang)


def stack(runs: Sequence[Run], lang: Language = ENGLISH) -> Markup:
    stacks = dict.fromkeys(run.stack for run in runs if run.stack)
    subjects = dict.fromkeys(subject for run in runs for subject in run.subjects)
    nodes = (f"{node.generation.upper()}: {facts.describe_node(node, lang)}" for run in runs for node in run.nodes)
    tiny = lang("tiny Qwen3.5 models, built by the suite")
    models = (lang("Model: {model}", model=run.model or tiny) for run in runs)
    return macro(_TEMPLATE, "stack", stacks, subjects, dict.fromkeys([*nodes, *models]), lang=lang)


def run_list(runs: Sequence[Run], lang: Language = ENGLISH) -> Markup:
    return macro(_TEMPLATE, "run_list", runs, lang=lang)
