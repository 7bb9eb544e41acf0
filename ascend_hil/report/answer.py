"""The top of the index: a question, its answer and what blocks it.

The texts are already in the page's language, and answer.html lays them out. Each question has a module that builds one.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from ascend_hil.gate.decide import Decision
from ascend_hil.record.describe import cause, words
from ascend_hil.record.model import Check, Run, Subject
from ascend_hil.record.rule import Judgement, Objection, Topic, Verdict
from ascend_hil.report import facts
from ascend_hil.report.gate_output import across_generations
from ascend_hil.report.language import ENGLISH, Language
from ascend_hil.text import one_line

TONES = dict.fromkeys(Verdict, "good") | {Verdict.TOO_LITTLE_EVIDENCE: "warn", Verdict.FAIL: "bad"}
MAX_FAILURES = 60  # causes that the index shows in full
_MAX_DETAILS = 100


@dataclass(frozen=True)
class Ruling:
    """A question, its answer, and on whose rules. The answer is yes, no, or not fully checked."""

    question: str
    verdict: Verdict
    grounds: str  # such as "Policy release for A5: fail"
    but: str = ""  # what a reader of "yes" must also know
    gaps: tuple[str, ...] = ()  # what was not checked, a line for each cause

    @property
    def yes(self) -> bool:
        return self.verdict.is_yes

    def word(self, lang: Language) -> str:
        if self.yes:
            return lang("Yes")
        return lang("No") if self.verdict is Verdict.FAIL else lang("Not fully checked")


@dataclass(frozen=True)
class Blocker:
    generations: str
    kind: str
    text: str
    details: tuple[str, ...] = ()  # check ids, or further causes of this kind
    failure: bool = True  # false for missing evidence
    new: bool = False
    anchor: str = ""  # where the page has the evidence


@dataclass(frozen=True)
class Note:
    text: str
    tone: str  # info, warn or bad


@dataclass(frozen=True)
class Changes:
    """One kind of change since an earlier run."""

    heading: str
    number: int
    tone: str  # good, plain, warn or bad
    items: tuple[tuple[str, tuple[str, ...]], ...]  # a text, and the checks that it is about


@dataclass(frozen=True)
class News:
    since: str
    changes: tuple[Changes, ...]


@dataclass(frozen=True)
class Answer:
    candidate: str  # such as "verl 0.9.1"
    provenance: str  # its commit, and what is shipped with it
    ruling: Ruling
    other_rulings: tuple[Ruling, ...] = ()
    blockers: tuple[Blocker, ...] = ()
    notes: tuple[Note, ...] = ()
    news: News | None = None


def candidate(runs: Sequence[Run], names: Sequence[str], lang: Language = ENGLISH) -> tuple[str, str]:
    """The first of `names` with its version, and a line for its provenance and the others."""
    subjects = [subject for name in names for run in runs for subject in run.subjects if subject.name == name]
    if not subjects:
        return lang("Unknown candidate"), ""
    first = subjects[0]
    others = (f"{s.name} {facts.describe_subject(s, lang)}" for s in subjects if _identity(s) != _identity(first))
    parts = [*facts.provenance(first, lang), *dict.fromkeys(others)]
    return one_line(f"{first.name} {first.version or ''}", 80), one_line("; ".join(parts), 200)


def caveats(runs: Sequence[Run], lang: Language = ENGLISH) -> Iterator[Note]:
    simulated = {node.simulated for run in runs for node in run.nodes}
    if True in simulated:
        which = lang("Some nodes were simulated.") if False in simulated else lang("The node was simulated.")
        yield Note(which + lang(" That shows nothing about Ascend kernels, HCCL, memory or speed."), "info")
    if incomplete := sum(not run.complete for run in runs):
        text = lang("{runs} ended early. What did not finish has not passed.", runs=lang.count(incomplete, "run"))
        yield Note(text, "bad")


def silent_warning(verdict: Verdict, silent: int, lang: Language) -> str:
    """For `Ruling.but`."""
    return lang("with {defects}", defects=lang.count(silent, "silent defect")) if verdict.is_yes and silent else ""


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
    found = [*_failure_blockers(runs, failed, new, lang), *(_of_one_kind(group, new, lang) for group in groups)]
    return tuple(sorted(found, key=lambda blocker: (not blocker.failure, not blocker.new)))


def blockers_of(runs: Sequence[Run], judgement: Judgement, lang: Language = ENGLISH) -> tuple[Blocker, ...]:
    """For a question that is not asked for each generation. Failures come first."""
    blocking = [*judgement.failures, *judgement.gaps]
    failed = {check for finding in blocking if finding.topic is Topic.FAILURE for check in finding.checks}
    others = (finding_blocker(runs, finding, lang) for finding in blocking if finding.topic is not Topic.FAILURE)
    return (*_failure_blockers(runs, failed, lang=lang), *others)


def finding_blocker(runs: Sequence[Run], finding: Objection, lang: Language = ENGLISH) -> Blocker:
    ids = set(finding.checks)
    generations = facts.generations(check for run in runs for check in run.checks if check.id in ids)
    blocker = _of_one_kind([(finding, ", ".join(generations).upper() or "-")], (), lang)
    return dataclasses.replace(blocker, text=one_line(lang.phrase(finding.text), 600))


def gap_lines(findings: Iterable[Objection], lang: Language = ENGLISH) -> tuple[str, ...]:
    """For `Ruling.gaps`."""
    return tuple(_gap_line(each, lang) for each in findings if each.at_best is Verdict.TOO_LITTLE_EVIDENCE)


def _identity(subject: Subject) -> tuple[str, str]:
    return subject.name, facts.describe_subject(subject)


def _gap_line(gap: Objection, lang: Language) -> str:
    text = lang.phrase(gap.text)
    return one_line(f"{_counted(gap.kind, len(gap.checks), lang)}. {text}" if gap.checks else text, 600)


def _failure_blockers(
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
