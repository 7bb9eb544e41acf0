"""Known defects for the terminal: a list with workarounds, or one defect in full."""

from collections.abc import Iterator, Sequence

from ascend_hil.defects import KnownDefect
from ascend_hil.record.model import Defect
from ascend_hil.report import facts
from ascend_hil.report.language import ENGLISH, Language
from ascend_hil.text import one_line

_WIDTH = 1000


def list_lines(defects: Sequence[tuple[Defect, bool | None]], lang: Language = ENGLISH) -> Iterator[str]:
    """Each comes with whether it is present; None where the versions cannot tell. The silent ones come first."""
    for defect, present in sorted(defects, key=lambda pair: (not pair[0].silent, pair[0].id)):
        yield from _summary(defect, "" if present else _presence(present, lang), lang)
        yield ""


def detail_lines(known: KnownDefect, present: bool | None, lang: Language = ENGLISH) -> Iterator[str]:
    yield from _summary(known.summary(), _presence(present, lang), lang)
    ranges = (" + ".join(f"{name}{versions}" for name, versions in each.items()) for each in known.affects)
    yield from _field(lang("Affects: "), "; ".join(ranges))
    for trigger in known.triggers:
        conditions = [*trigger.when, *filter(None, [trigger.only_with])]
        yield from _field(lang("A job meets it with: "), "; ".join(conditions))
    for check in known.checks:
        yield from _field(lang("Shown by: "), f"suites/{check}")
    yield from _field(lang("Upstream: "), known.link)


def _summary(defect: Defect, presence: str, lang: Language) -> Iterator[str]:
    yield one_line(f"{defect.id} ({'; '.join(filter(None, [lang.phrase(facts.severity(defect)), presence]))})")
    yield f"  {one_line(lang.phrase(defect.title), _WIDTH)}"
    yield from _field(lang("Workaround: "), lang.phrase(defect.workaround))
    yield from _field(lang("Fixed in: "), defect.fixed_in)


def _field(label: str, value: str | None) -> Iterator[str]:
    if value:
        yield f"  {label}{one_line(value, _WIDTH)}"


def _presence(present: bool | None, lang: Language) -> str:
    if present is None:
        return lang("may be in this stack")
    return lang("in this stack") if present else lang("not in this stack")
