"""The answer as one screen of text."""

import shlex
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator

from ascend_hil.recipe.answer import Answer, MetDefect, Verdict
from ascend_hil.text import printable, some

_WIDTH, _MARGIN = 120, 13
_MOST_KEYS = 8
_OUTSIDE_TRAINING = (
    "data",
    "trainer",
    "rollout",
    "reward",
    "distillation",
)  # a recipe sets dozens, so they are counted


def screen(answer: Answer) -> str:
    certain = [each for each in answer.defects if not each.only_with]
    possible = [each for each in answer.defects if each.only_with]
    parts = {
        "Stack": [f"{answer.stack}; {answer.node or 'nothing was run'}"],
        "Why": [*(line for each in certain for line in _certain(each, answer)), *answer.why],
        "Change": [*map(shlex.quote, answer.change), *filter(None, [answer.change_note])],
        "Checked": _joined(answer.checked),
        "Shrunk": _joined(answer.shrunk),
        "May meet": [f"{each.id}, with {each.only_with}{_way_out(each)}" for each in possible],
        "No effect": _joined(some([_short(key) for key in answer.ignored], _MOST_KEYS), ", "),
        "Not covered": _joined(_uncovered(answer.uncovered), ", "),
        "Not checked": _joined(answer.not_checked),
        "Note": answer.notes,
        "Report": [answer.report] if answer.report else [],
    }
    lines = [line for label, texts in parts.items() for line in _labelled(label, texts)]
    return printable("\n".join([f"{_headline(answer)}: {answer.job}", "", *lines]))


def _headline(answer: Answer) -> str:
    if answer.verdict is Verdict.RIGHT:
        return "RIGHT in all that was checked" if answer.node else "NO KNOWN DEFECT is certain"
    return "WRONG" if answer.verdict is Verdict.WRONG else "CANNOT CHECK"


def _certain(defect: MetDefect, answer: Answer) -> Iterator[str]:
    yield f"{defect.id}: {defect.title}."
    if not defect.avoid or not answer.change:
        yield f"  {defect.workaround}"


def _way_out(defect: MetDefect) -> str:
    return f". To avoid it: {shlex.join(defect.avoid)}" if defect.avoid else ""


def _short(key: str) -> str:
    return key.removeprefix("actor_rollout_ref.")


def _uncovered(keys: Iterable[str]) -> list[str]:
    names = [_short(key) for key in keys]
    counted = Counter(section for name in names if (section := name.partition(".")[0]) in _OUTSIDE_TRAINING)
    named = some([name for name in names if name.partition(".")[0] not in counted], _MOST_KEYS)
    return [*named, *(f"{number} of {section}.*" for section, number in counted.items())]


def _joined(texts: list[str], separator: str = "; ") -> list[str]:
    return [separator.join(texts)] if texts else []


def _labelled(label: str, texts: list[str]) -> Iterator[str]:
    width = _WIDTH - _MARGIN
    wrapped = (textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False) for text in texts)
    for number, line in enumerate(line for lines in wrapped for line in lines):
        yield f"{'' if number else label:<{_MARGIN}}{line}"
