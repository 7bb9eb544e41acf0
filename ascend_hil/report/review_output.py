"""A review's conclusion in one screen, and as JUnit."""

from collections import Counter
from collections.abc import Iterator
from xml.etree import ElementTree

from ascend_hil.record.describe import cause
from ascend_hil.record.model import Outcome, Run
from ascend_hil.record.review import Effect, Entry, Review
from ascend_hil.report.document import Block, Item, Section
from ascend_hil.text import count, one_line, some

HEADINGS = {
    Effect.BROKEN: "Broken",
    Effect.WORSE: "Worse",
    Effect.NOT_JUDGED: "Could not be judged",
    Effect.FIXED: "Mended",
}
_MOST_ENTRIES, _MOST_FILES, _MOST_LINES = 5, 3, 6
_WIDTH = 160


def headline(run: Run, review: Review) -> str:
    checks: Counter[Effect] = Counter()
    for entry in review.entries:
        checks[entry.effect] += len(entry.checks) or 1
    counts = ", ".join(f"{checks[effect]} {name.lower()}" for effect, name in HEADINGS.items() if checks[effect])
    verdict = "PASS: nothing got worse" if review.passes else "FAIL"
    return f"{verdict} since {(run.review_of or '')[:9]}{counts and f': {counts}'}"


def document(review: Review) -> list[Block]:
    shown = review.entries[:_MOST_ENTRIES]  # those that block come first
    sections: list[Block] = []
    for effect, heading in HEADINGS.items():
        entries = [entry for entry in review.entries if entry.effect is effect]
        told = [entry for entry in entries if entry in shown]
        more = [Item(f"and {count(len(entries) - len(told), 'more cause')}, on the page")] if told != entries else []
        sections.append(Section(heading, [*map(_item, told), *more]))
    unreached = Section(
        "Changed lines that no check reached", list(map(Item, some(unreached_lines(review), _MOST_FILES)))
    )
    return [*sections, unreached, Section("Scope", list(map(Item, notes(review))))]


def unreached_lines(review: Review) -> list[str]:
    files = sorted(review.unreached.items(), key=lambda pair: -len(pair[1]))
    return [f"{file}: {', '.join(some(list(map(str, lines)), _MOST_LINES))}" for file, lines in files]


def notes(review: Review) -> Iterator[str]:
    yield from review.notes
    if old := sum(len(entry.checks) for entry in review.entries if entry.effect is Effect.STILL_FAILING):
        yield f"Failing as on the base, which is not this change's doing: {count(old, 'check')}."


def junit(run: Run, review: Review) -> bytes:
    """A check fails here only if it blocks the review. The first case is the review as a whole."""
    suite = ElementTree.Element("testsuite", name="ascend-hil review")
    whole = ElementTree.SubElement(suite, "testcase", classname="review", name="nothing got worse")
    if not review.passes:
        ElementTree.SubElement(whole, "failure", message=headline(run, review))
    blocking = {check: entry for entry in review.entries if entry.effect.blocks for check in entry.checks}
    for check in run.checks:
        file, _, name = check.id.partition("::")
        case = ElementTree.SubElement(suite, "testcase", classname=file, name=name, time=f"{check.duration:.3f}")
        if entry := blocking.get(check.id):
            failure = ElementTree.SubElement(case, "failure", message=f"{HEADINGS[entry.effect]}: {cause(check)}")
            failure.text = one_line(check.reproduce, 1000)
        elif check.outcome is not Outcome.PASSED:
            ElementTree.SubElement(case, "skipped", message=f"not this change's doing: {cause(check)}")
    for attribute, path in (("tests", "testcase"), ("failures", "*/failure"), ("skipped", "*/skipped")):
        suite.set(attribute, str(len(suite.findall(path))))
    written: bytes = ElementTree.tostring(suite, encoding="utf-8", xml_declaration=True)
    return written


def _item(entry: Entry) -> Item:
    size = f" ({count(len(entry.checks), 'check')})" if len(entry.checks) > 1 else ""
    lines = {"base:": entry.before, "now:": entry.after, "first bad commit:": entry.first_bad}
    details = [f"{label} {one_line(text, _WIDTH)}" for label, text in lines.items() if text]
    return Item(one_line(entry.title, _WIDTH) + size, [*details, *filter(None, [entry.reproduce])])
