"""The middle of the index: failures, open defects, gaps and what was tested."""

from collections.abc import Sequence

from markupsafe import Markup

from ascend_hil.record.model import NOT_JUDGED, Check, Run
from ascend_hil.report import facts
from ascend_hil.report.templates import macro
from ascend_hil.text import count

_TEMPLATE = "details.html"
_MAX_FAILURES = 30  # causes, for each generation
_MAX_REASONS = 50


def failures(runs: Sequence[Run]) -> Markup:
    checks = [check for run in runs for check in run.checks if check.outcome in facts.BROKEN]
    causes = {
        generation: facts.failures_by_cause(check for check in checks if check.generation == generation)
        for generation in facts.generations(checks)
    }
    return macro(_TEMPLATE, "failures", causes, _MAX_FAILURES)


def open_defects(runs: Sequence[Run]) -> Markup:
    gone = facts.no_longer_reproducing(check for run in runs for check in run.checks)
    notes = [f"{name} no longer reproduces in {count(number, 'check')}." for name, number in gone.items()]
    return macro(_TEMPLATE, "open_defects", facts.open_defects(runs), notes)


def not_judged(checks: Sequence[Check]) -> Markup:
    reasons = [(outcome, *reason) for outcome in NOT_JUDGED for reason in facts.reasons(checks, outcome)]
    return macro(_TEMPLATE, "not_judged", reasons[:_MAX_REASONS], len(reasons[_MAX_REASONS:]))


def stack(runs: Sequence[Run]) -> Markup:
    stacks = dict.fromkeys(run.stack for run in runs if run.stack)
    subjects = dict.fromkeys(subject for run in runs for subject in run.subjects)
    nodes = (f"{node.generation.upper()}: {facts.describe_node(node)}" for run in runs for node in run.nodes)
    models = (f"Model: {run.model or 'tiny Qwen3.5 models, built by the suite'}" for run in runs)
    return macro(_TEMPLATE, "stack", stacks, subjects, dict.fromkeys([*nodes, *models]))


def run_list(runs: Sequence[Run]) -> Markup:
    return macro(_TEMPLATE, "run_list", runs)
