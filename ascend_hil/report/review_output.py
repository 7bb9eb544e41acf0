"""A review's answer in one screen, on its page, as JSON and as JUnit. All come from one `Judgement`."""

from collections import Counter
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

from ascend_hil.record.describe import cause
from ascend_hil.record.model import Outcome, Run
from ascend_hil.record.question import Effect, Entry, Review
from ascend_hil.record.review_rules import judge_review
from ascend_hil.record.rule import Judgement, Verdict
from ascend_hil.report.answer import (
    Answer,
    Blocker,
    Changes,
    News,
    Note,
    Ruling,
    candidate,
    caveats,
    finding_blocker,
    gap_lines,
)
from ascend_hil.report.document import Block, Item, Section
from ascend_hil.report.language import Language
from ascend_hil.text import count, one_line
from ascend_hil.validation import to_json

HEADINGS = {Effect.BROKEN: "Broken", Effect.WORSE: "Worse", Effect.FIXED: "Fixed"}
_VERDICTS = {
    Verdict.FAIL: "FAIL",
    Verdict.TOO_LITTLE_EVIDENCE: "NOT FULLY CHECKED",
    Verdict.PASS: "PASS: nothing got worse",
}
_MAX_ENTRIES = 5
_WIDTH = 160


def headline(run: Run, review: Review, judgement: Judgement) -> str:
    checks: Counter[Effect] = Counter()
    for entry in review.entries:
        checks[entry.effect] += len(entry.checks) or 1
    counts = [f"{checks[effect]} {name.lower()}" for effect, name in HEADINGS.items() if checks[effect]]
    if judgement.gaps:
        counts.append(count(len(judgement.gaps), "gap"))
    text = f"{_VERDICTS[judgement.verdict]} since {(run.review_of or '')[:9]}"
    if review.narrowed_to:
        text += f" (only {review.narrowed_to})"
    return f"{text}: {', '.join(counts)}" if counts else text


def document(review: Review, judgement: Judgement) -> list[Block]:
    shown = [entry for entry in review.entries if entry.effect in HEADINGS][:_MAX_ENTRIES]  # the worst come first
    sections: list[Block] = []
    for effect, heading in HEADINGS.items():
        entries = [entry for entry in review.entries if entry.effect is effect]
        listed = [entry for entry in entries if entry in shown]
        more = (
            [Item(f"and {count(len(entries) - len(listed), 'more cause')}, on the page")] if listed != entries else []
        )
        sections.append(Section(heading, [*map(_item, listed), *more]))
    lines = zip(gap_lines(judgement.gaps), judgement.gaps, strict=True)
    gaps = Section("Not checked", [Item(line, gap.checks[:1]) for line, gap in lines])
    unjudged = [entry for entry in review.entries if entry.effect is Effect.NOT_JUDGED][:_MAX_ENTRIES]
    sections += [gaps, Section("Not comparable with the base", list(map(_item, unjudged)))]
    return [*sections, Section("Scope", list(map(Item, _notes(review))))]


def review_json(run: Run, review: Review, judgement: Judgement) -> dict[str, Any]:
    verdict = {"passes": judgement.verdict.is_yes, "verdict": judgement.verdict.value, "gaps": to_json(judgement.gaps)}
    return {**verdict, "base": run.review_of, **to_json(review)}


def junit(run: Run, review: Review, judgement: Judgement) -> bytes:
    """The first case is the review as a whole. A gap is an error, and a check fails only if it got worse."""
    suite = ElementTree.Element("testsuite", name="ascend-hil review")
    whole = ElementTree.SubElement(suite, "testcase", classname="review", name="nothing got worse")
    if not judgement.verdict.is_yes:
        ElementTree.SubElement(whole, "failure", message=headline(run, review, judgement))
    for number, line in enumerate(gap_lines(judgement.gaps), start=1):
        case = ElementTree.SubElement(suite, "testcase", classname="review", name=f"gap {number}")
        ElementTree.SubElement(case, "error", message=line)
    failed, unjudged = (
        {id_ for each in found for id_ in each.checks} for found in (judgement.failures, judgement.gaps)
    )
    for check in run.checks:
        file, _, name = check.id.partition("::")
        case = ElementTree.SubElement(suite, "testcase", classname=file, name=name, time=f"{check.duration:.3f}")
        if check.id in failed:
            ElementTree.SubElement(case, "failure", message=cause(check)).text = one_line(check.reproduce, 1000)
        elif check.outcome is not Outcome.PASSED:
            why = "not judged" if check.id in unjudged else "not this change's doing"
            ElementTree.SubElement(case, "skipped", message=f"{why}: {cause(check)}")
    totals = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    for attribute, path in totals.items():
        suite.set(attribute, str(len(suite.findall(path))))
    written: bytes = ElementTree.tostring(suite, encoding="utf-8", xml_declaration=True)
    return written


def review_answer(run: Run, review: Review, lang: Language) -> Answer:
    judgement, base = judge_review(run, review), (run.review_of or "")[:9]
    grounds = lang("A review against {base}. No release policy has judged it.", base=base)
    if review.narrowed_to:
        grounds += lang(" It ran only {part}.", part=review.narrowed_to)
    fixed = [entry for entry in review.entries if entry.effect is Effect.FIXED]
    fixes = tuple((_describe(entry, lang), entry.checks) for entry in fixed)
    changes = Changes(lang("Fixed"), sum(len(entry.checks) for entry in fixed), "good", fixes)
    blocking = [entry for entry in review.entries if entry.effect.is_regression or entry.effect is Effect.NOT_JUDGED]
    return Answer(
        *candidate([run], [review.subject], lang),
        ruling=Ruling(lang("May this be merged?"), judgement.verdict, grounds, gaps=gap_lines(judgement.gaps, lang)),
        blockers=(
            *(_blocker(run, entry, lang) for entry in blocking),
            *(finding_blocker([run], gap, lang) for gap in judgement.gaps),
        ),
        notes=(*caveats([run], lang), Note(" ".join(_notes(review)), "info")),
        news=News(base, (changes,)) if fixed else None,
    )


def _notes(review: Review) -> Iterator[str]:
    yield from review.notes
    if old := sum(len(entry.checks) for entry in review.entries if entry.effect is Effect.STILL_FAILING):
        yield f"Failing as on the base, which is not this change's doing: {count(old, 'check')}."


def _item(entry: Entry) -> Item:
    size = f" ({count(len(entry.checks), 'check')})" if len(entry.checks) > 1 else ""
    lines = {"base:": entry.before, "now:": entry.after, "first bad commit:": entry.first_bad}
    details = [f"{label} {one_line(text, _WIDTH)}" for label, text in lines.items() if text]
    return Item(one_line(entry.title, _WIDTH) + size, [*details, *filter(None, [entry.reproduce])])


def _blocker(run: Run, entry: Entry, lang: Language) -> Blocker:
    generations = sorted({check.generation.upper() for check in run.checks if check.id in entry.checks})
    details = tuple(filter(None, (entry.reproduce, *entry.checks)))
    is_failure = entry.effect.is_regression
    kind = lang(HEADINGS[entry.effect]) if is_failure else lang("Not comparable with the base")
    return Blocker(", ".join(generations) or "-", kind, _describe(entry, lang), details, is_failure)


def _describe(entry: Entry, lang: Language) -> str:
    text = lang("{title}. On the base, {old}. Now, {new}.", title=entry.title, old=entry.before or "-", new=entry.after)
    return text + lang(" First bad commit: {commit}.", commit=entry.first_bad) if entry.first_bad else text
