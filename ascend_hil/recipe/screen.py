"""The answer as one screen of text."""

import shlex
import textwrap
from collections.abc import Iterator, Sequence

from ascend_hil.recipe.answer import RecipeAnswer
from ascend_hil.record.question import MetDefect
from ascend_hil.report.job_answer import JobVerdict
from ascend_hil.text import printable, some

_WIDTH, _MARGIN = 120, 13
_MOST_KEYS = 8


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
        "May meet": [f"{each.id}, with {each.only_with}{_way_out(each)}" for each in possible],
        "No effect": _joined(some(ignored, _MOST_KEYS), ", "),
        "Out of scope": _joined(answer.out_of_scope),
        "Note": answer.notes,
        "Report": [answer.report] if answer.report else [],
    }
    lines = [line for label, texts in parts.items() for line in _labelled(label, texts)]
    return printable("\n".join([f"{answer.verdict.headline}: {answer.job}", "", *lines]))


def _certain(defect: MetDefect, answer: RecipeAnswer) -> Iterator[str]:
    yield f"{defect.id}: {defect.title}."
    if not defect.avoid or not answer.change:
        yield f"  {defect.workaround}"


def _way_out(defect: MetDefect) -> str:
    return f". To avoid it: {shlex.join(defect.avoid)}" if defect.avoid else ""


def _joined(texts: Sequence[str], separator: str = "; ") -> list[str]:
    return [separator.join(texts)] if texts else []


def _labelled(label: str, texts: Sequence[str]) -> Iterator[str]:
    width = _WIDTH - _MARGIN
    wrapped = (textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False) for text in texts)
    for number, line in enumerate(line for lines in wrapped for line in lines):
        yield f"{'' if number else label:<{_MARGIN}}{line}"
