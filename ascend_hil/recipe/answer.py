"""The command's answer, made from the record alone: as the fields of `--json`, and as one screen of text."""

import shlex
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ascend_hil import __version__
from ascend_hil.recipe.reading import ReadJob
from ascend_hil.record.describe import cause, describe_breach
from ascend_hil.record.job import ADVICE_CHECK, DEFECTS_CHECK
from ascend_hil.record.model import RECIPE, Check, Fault, Outcome, Run
from ascend_hil.record.question import JobReading, MetDefect, Requirement
from ascend_hil.record.rule import Judgement, requirements_of
from ascend_hil.report.answer import gap_lines
from ascend_hil.report.index import INDEX_NAME
from ascend_hil.report.job_answer import JobVerdict, judged_job, shrunk_in
from ascend_hil.text import printable, some

# The observations of the check that tries a change.
CHANGE, CHANGE_NOTE, CULPRITS = "advice", "outcome of the advice", "right without"
PART = "part"  # the observation by which each launch names itself
_PARTLY_CHECKED = 3

_WIDTH, _MARGIN = 120, 13
_MAX_KEYS = 8


@dataclass(frozen=True)
class RecipeAnswer:
    job: str
    stack: str
    verdict: JobVerdict
    node: str | None  # None where nothing ran
    hardware: bool
    why: tuple[str, ...]
    defects: tuple[MetDefect, ...]
    change: tuple[str, ...]  # overrides to put at the end of the command
    change_tried: bool  # each of them ran as given, and the run was right
    change_note: str
    checked: tuple[str, ...]
    shrunk: tuple[str, ...]
    ignored: dict[str, str]  # by key, why it has no effect
    uncovered: dict[str, str]  # by key, why it did not run as given
    not_checked: tuple[str, ...]  # the gaps; a job is right only if there are none
    out_of_scope: tuple[str, ...]  # of every run
    notes: tuple[str, ...]
    report: str | None  # None where nothing ran

    @property
    def exit_status(self) -> int:
        """`--static` asks only whether the config shows anything wrong."""
        if self.verdict is JobVerdict.PARTLY_CHECKED:
            return _PARTLY_CHECKED if self.report else 0
        return 0 if self.verdict is JobVerdict.RIGHT else 1


def answer_from(run: Run, folder: Path | None) -> RecipeAnswer:
    assert run.job
    reading, (verdict, judgement) = run.job, judged_job([run])
    node, gaps = run.nodes[0] if run.nodes else None, gap_lines(judgement.gaps)
    advice = next((check for check in run.checks if check.id.startswith(ADVICE_CHECK)), None)
    change, tried, note = _change(reading, advice)
    met = [each for each in requirements_of(run) if each.judged_by and each not in judgement.unmet]
    return RecipeAnswer(
        job=reading.job,
        stack=reading.stack,
        verdict=verdict,
        node=f"{'SIMULATED' if node.simulated else 'hardware'} {node.generation.upper()}" if node else None,
        hardware=bool(node and not node.simulated),
        why=gaps[:1] if verdict is JobVerdict.CANNOT_CHECK else tuple(_failures(judgement, advice)),
        defects=reading.defects,
        change=change,
        change_tried=tried,
        change_note=note,
        checked=tuple(each.name for each in met),
        shrunk=shrunk_in(run),
        ignored=reading.ignored,
        uncovered=reading.uncovered,
        not_checked=gaps,
        out_of_scope=reading.out_of_scope,
        notes=reading.notes,
        report=str(folder / INDEX_NAME) if folder else None,
    )


def record_without_a_run(read: ReadJob) -> Run:
    """For `--static`, and for a job that cannot be checked. It goes to the same rule, and is not stored."""
    requirements, checks = [], []
    for each in read.question.requirements:
        if not each.judged_by:
            requirements.append(each)
        elif each.judged_by[0].startswith(DEFECTS_CHECK):
            requirements += [each, Requirement("all that only a run shows", why_not="leave out --static")]
            check = Check(each.judged_by[0], each.name, each.name, "", RECIPE, "standard", outcome=Outcome.PASSED)
            if message := certain_defects(read.reading):
                check = replace(check, outcome=Outcome.FAILED, fault=Fault.SUBJECT, message=message)
            checks.append(check)
    question = replace(read.question, requirements=tuple(requirements))
    run = Run("static", __version__, None, 0.0, (), "standard", complete=True)
    return replace(run, question=question, job=read.reading, checks=checks)


def certain_defects(reading: JobReading) -> str:
    return "\n".join(f"{each.id}: {each.title}" for each in reading.certain)


def screen(answer: RecipeAnswer) -> str:
    certain = [each for each in answer.defects if not each.only_with]
    possible = [each for each in answer.defects if each.only_with]
    ignored = [key.removeprefix("actor_rollout_ref.") for key in answer.ignored]
    failures = () if answer.verdict is JobVerdict.CANNOT_CHECK else answer.why  # there it is the first gap
    parts: dict[str, Sequence[str]] = {
        "Stack": [f"{answer.stack}; {answer.node or 'nothing was run'}"],
        "Why": [*(line for each in certain for line in _certain(each, answer)), *failures],
        "Change": [*map(shlex.quote, answer.change), *filter(None, [answer.change_note])],
        "Not checked": answer.not_checked,
        "Checked": _joined(answer.checked),
        "Shrunk": _joined(answer.shrunk),
        "May meet": [f"{each.id}, with {each.only_with}{_how_to_avoid(each)}" for each in possible],
        "No effect": _joined(some(ignored, _MAX_KEYS), ", "),
        "Out of scope": _joined(answer.out_of_scope),
        "Note": answer.notes,
        "Report": [answer.report] if answer.report else [],
    }
    lines = [line for label, texts in parts.items() for line in _labelled(label, texts)]
    return printable("\n".join([f"{answer.verdict.headline}: {answer.job}", "", *lines]))


def _change(reading: JobReading, advice: Check | None) -> tuple[tuple[str, ...], bool, str]:
    if advice is None or CHANGE_NOTE not in advice.observations:
        return reading.change, False, "Not tried." if reading.change else ""
    change = tuple(shlex.split(advice.observations.get(CHANGE, "")))
    return change, bool(change) and advice.outcome is Outcome.PASSED, advice.observations[CHANGE_NOTE]


def _failures(judgement: Judgement, advice: Check | None) -> Iterator[str]:
    """The known defects and the advice have fields of their own."""
    for check_id in dict.fromkeys(check_id for finding in judgement.failures for check_id in finding.checks):
        if not check_id.startswith((DEFECTS_CHECK, ADVICE_CHECK)):
            check = judgement.attempts[check_id][-1].check
            yield f"{check.observations.get(PART, check.title)}: {_first_symptom(check)}"
    if advice and CULPRITS in advice.observations:
        yield f"No known defect fits. It is right without: {advice.observations[CULPRITS]}"


def _first_symptom(check: Check) -> str:
    """The first breach is the nearest to its cause. Later ones mostly follow from it."""
    if not check.breaches:
        return cause(check)
    more = len(check.breaches) - 1
    return describe_breach(check.breaches[0]) + (f" (and {more} more in the report)" if more else "")


def _certain(defect: MetDefect, answer: RecipeAnswer) -> Iterator[str]:
    yield f"{defect.id}: {defect.title}."
    if not defect.avoid or not answer.change:
        yield f"  {defect.workaround}"


def _how_to_avoid(defect: MetDefect) -> str:
    return f". To avoid it: {shlex.join(defect.avoid)}" if defect.avoid else ""


def _joined(texts: Sequence[str], separator: str = "; ") -> list[str]:
    return [separator.join(texts)] if texts else []


def _labelled(label: str, texts: Sequence[str]) -> Iterator[str]:
    width = _WIDTH - _MARGIN
    wrapped = (textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False) for text in texts)
    for number, line in enumerate(line for lines in wrapped for line in lines):
        yield f"{'' if number else label:<{_MARGIN}}{line}"
