"""A diff for people: the terminal's document, and the index's "what is new"."""

from collections.abc import Iterator

from ascend_hil.report.answer import Changes, News
from ascend_hil.report.diff import ChangeLine, Diff
from ascend_hil.report.document import Item, Section
from ascend_hil.report.language import ENGLISH, Language
from ascend_hil.text import one_line, some

# In the order shown: the field of `Diff`, its heading and its tone.
KINDS = (
    ("new_failures", "New failures", "bad"),
    ("fake_was_wrong", "Where the simulated device was wrong", "warn"),
    ("limits_loosened", "Limits loosened", "warn"),
    ("removed", "Checks removed", "warn"),
    ("other_outcomes", "Other changes of outcome", "plain"),
    ("fixes", "Fixes", "good"),
    ("stack", "Changes in the stack", "plain"),
    ("drifted", "Measurements that drifted", "plain"),
    ("observations", "Observations that changed", "plain"),
    ("added", "Checks added", "plain"),
)
_MAX_ITEMS = 40


def diff_headline(diff: Diff) -> str:
    totals = ", ".join(f"{kind.heading.lower()} ({kind.number})" for kind in news(diff).changes)
    return f"From {diff.old} to {diff.new}: {totals or 'nothing changed'}"


def diff_document(diff: Diff) -> list[Section]:
    return [
        Section(heading, [Item(text, some(ids, 10 if tone == "bad" else 3)) for text, ids in _grouped(key, changes)])
        for key, heading, tone in KINDS
        if (changes := getattr(diff, key))
    ]


def news(diff: Diff, lang: Language = ENGLISH) -> News:
    kinds = []
    for key, heading, tone in KINDS:
        if changes := getattr(diff, key):
            groups = list(_grouped(key, changes, lang))
            items = [(one_line(text), tuple(lang.some(ids, 3))) for text, ids in groups[:_MAX_ITEMS]]
            if rest := len(groups[_MAX_ITEMS:]):
                items.append((lang("and {n} more", n=rest), ()))
            kinds.append(Changes(lang.phrase(heading), len(changes), tone, tuple(items)))
    return News(one_line(diff.old, 120), tuple(kinds))


def _grouped(key: str, changes: list[ChangeLine], lang: Language = ENGLISH) -> Iterator[tuple[str, list[str]]]:
    """Each text once, with its checks."""
    if key == "stack":
        yield from ((f"{change.name}: {lang.phrase(change.text)}", []) for change in changes)
        return
    names: dict[str, list[str]] = {}
    for change in changes:
        names.setdefault(change.text, []).append(change.name)
    yield from ((lang.phrase(text), ids) for text, ids in names.items())
