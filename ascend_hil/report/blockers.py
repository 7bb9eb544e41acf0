"""What blocks a verdict, with one entry for each cause."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from ascend_hil.gate.decision import Decision
from ascend_hil.record.describe import cause, words
from ascend_hil.record.findings import Objection, Topic, Verdict
from ascend_hil.record.model import Check, Run
from ascend_hil.record.rule import Judgement
from ascend_hil.report import facts
from ascend_hil.report.answer import Blocker
from ascend_hil.report.gate_output import across_generations
from ascend_hil.report.language import ENGLISH, Language
from ascend_hil.text import one_line

MAX_FAILURES = 60  # causes that the index shows in full
_MAX_DETAILS = 100


def gate_blockers(
    runs: Sequence[Run], decision: Decision, new: Collection[str] = (), lang: Language = ENGLISH
) -> tuple[Blocker, ...]:
    """Failures come first, and the new ones first of those. `new` are ids of checks."""
    failed: set[str] = set()
    kinds: dict[tuple[Verdict, str], list[tuple[Objection, str]]] = defaultdict(list)
    for finding, generations in across_generations(decision):
        if finding.topic is Topic.FAILURE and not finding.at_best.is_yes:
            failed.update(finding.checks)
        elif not finding.at_best.is_yes:
            kinds[finding.at_best, finding.kind].append((finding, generations))
    # A generation that nobody ran says less than a gap in one that was run. A flaw of a whole run explains its gaps.
    tested = {check.generation.upper() for run in runs for check in run.checks}
    groups = sorted(kinds.values(), key=lambda group: (not tested & _generations(group), bool(group[0][0].checks)))
    found = [*failure_blockers(runs, failed, new, lang), *(_of_one_kind(group, new, lang) for group in groups)]
    return tuple(sorted(found, key=lambda blocker: (not blocker.failure, not blocker.new)))


def blockers_of(runs: Sequence[Run], judgement: Judgement, lang: Language = ENGLISH) -> tuple[Blocker, ...]:
    """For a question that is not asked for each generation. Failures come first."""
    blocking = [*judgement.failures, *judgement.gaps]
    failed = {check for finding in blocking if finding.topic is Topic.FAILURE for check in finding.checks}
    others = (finding_blocker(runs, finding, lang) for finding in blocking if finding.topic is not Topic.FAILURE)
    return (*failure_blockers(runs, failed, lang=lang), *others)


def finding_blocker(runs: Sequence[Run], finding: Objection, lang: Language = ENGLISH) -> Blocker:
    ids = set(finding.checks)
    generations = facts.generations(check for run in runs for check in run.checks if check.id in ids)
    blocker = _of_one_kind([(finding, ", ".join(generations).upper() or "-")], (), lang)
    return dataclasses.replace(blocker, text=one_line(lang.phrase(finding.text), 600))


def gap_lines(findings: Iterable[Objection], lang: Language = ENGLISH) -> tuple[str, ...]:
    """For `Ruling.gaps`."""
    return tuple(_gap_line(each, lang) for each in findings if each.at_best is Verdict.TOO_LITTLE_EVIDENCE)


def _gap_line(gap: Objection, lang: Language) -> str:
    text = lang.phrase(gap.text)
    return one_line(f"{_counted(gap.kind, len(gap.checks), lang)}. {text}" if gap.checks else text, 600)


def failure_blockers(
    runs: Sequence[Run], ids: Collection[str], new: Collection[str] = (), lang: Language = ENGLISH
) -> Iterator[Blocker]:
    """One for each cause of a failure among the checks `ids`, with a link to its place under Failures."""
    for number, alike in enumerate(facts.failures_by_cause(check for run in runs for check in run.checks), start=1):
        if checks := [check for check in alike if check.id in ids]:
            names = list(facts.attempts(checks))
            yield Blocker(
                ", ".join(facts.generations(checks)).upper(),
                _counted(words(checks[0].outcome), len(names), lang),
                _describe_failure(checks[0], lang),
                tuple(lang.some(names, _MAX_DETAILS)),
                new=any(name in new for name in names),
                anchor=f"failure-{number}" if number <= MAX_FAILURES else "failures",
            )


def _describe_failure(check: Check, lang: Language) -> str:
    if check.explained_by:
        return lang.phrase(cause(check))
    return f"{one_line(cause(check), 180)} ({one_line(f'{check.area}: {check.title}', 80)})".lstrip()


def _of_one_kind(group: list[tuple[Objection, str]], new: Collection[str], lang: Language) -> Blocker:
    first = group[0][0]
    checks = [check for finding, _ in group for check in finding.checks]
    texts = [one_line(lang.phrase(finding.text), 600) for finding, _ in group]
    more = lang(" (and {causes})", causes=lang.count(len(group) - 1, "more cause")) if group[1:] else ""
    return Blocker(
        ", ".join(sorted(_generations(group))),
        _counted(first.kind, len(set(checks)), lang),
        one_line(texts[0], 240) + more,
        tuple(lang.some(texts if more else checks, _MAX_DETAILS)),
        failure=first.at_best is Verdict.FAIL,
        new=any(check in new for check in checks),
    )


def _generations(group: list[tuple[Objection, str]]) -> set[str]:
    return {name for _, generations in group for name in generations.split(", ")}


def _counted(kind: str, checks: int, lang: Language) -> str:
    translated = lang.phrase(kind)
    return lang("{kind}: {checks}", kind=translated, checks=lang.count(checks, "check")) if checks else translated
