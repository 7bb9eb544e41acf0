"""Known defects for the terminal: a list with workarounds, or one defect in full."""

import itertools
from collections.abc import Iterator, Sequence

from ascend_hil.defects import KnownDefect
from ascend_hil.defects.triggers import Trigger
from ascend_hil.node.generations import GENERATIONS
from ascend_hil.record.describe import WHO_MEETS, severity
from ascend_hil.record.model import Defect, Exposure
from ascend_hil.report.language import ENGLISH, Language
from ascend_hil.text import one_line

_WIDTH = 1000


def list_lines(defects: Sequence[tuple[Defect, bool | None]], lang: Language = ENGLISH) -> Iterator[str]:
    """Each comes with whether it is present; None where the versions cannot tell. They are already ranked."""
    for exposure, group in itertools.groupby(defects, key=lambda pair: pair[0].exposure):
        if exposure:
            yield from (f"== {lang.phrase(WHO_MEETS[exposure])} ==", "")
        for defect, present in group:
            yield from _heading(defect, "" if present else _presence(present, lang), lang)
            yield from _remedies(defect, lang)
            yield ""


def detail_lines(
    known: KnownDefect, present: bool | None, has_reproducer: bool, lang: Language = ENGLISH
) -> Iterator[str]:
    defect, command = known.summary(), f"ascend-hil defects {known.id}"
    yield from _heading(defect, _presence(present, lang), lang)
    yield f"  {lang.phrase(WHO_MEETS[Exposure(known.exposure)])}"
    for trigger in known.triggers:
        yield from _field(lang("A job meets it with: "), "; ".join([*trigger.when, *further_needs(trigger)]))
    yield from _field(lang("Harm: "), known.harm)
    yield from _remedies(defect, lang)
    yield from _field(lang("Affects: "), "; ".join(affected_versions(known)))
    for check in known.checks:
        yield from _field(lang("Shown by: "), f"suites/{check}")
    yield from _field(lang("Upstream: "), known.link)
    yield from _field(lang("Reproducer: "), f"{command} --reproducer" if has_reproducer else lang("none yet"))
    if known.fix:
        patch = lang("{command} (made for {release})", command=f"{command} --patch", release=known.fix.made_for)
        yield from _field(lang("Fix: "), patch)
    elif known.open:
        yield from _field(lang("Fix: "), lang("none yet"))
    if known.open:
        yield from _field(lang("Report for upstream: "), f"{command} --issue")


def affected_versions(known: KnownDefect) -> list[str]:
    return [" + ".join(f"{name}{versions}" for name, versions in each.items()) for each in known.affects]


def further_needs(trigger: Trigger) -> Iterator[str]:
    """What it takes beside the config."""
    if set(trigger.generations) != set(GENERATIONS):
        yield " or ".join(map(str.upper, trigger.generations))
    if trigger.only_with:
        yield trigger.only_with


def _heading(defect: Defect, presence: str, lang: Language) -> Iterator[str]:
    yield one_line(f"{defect.id} ({'; '.join(filter(None, [lang.phrase(severity(defect)), presence]))})")
    yield f"  {one_line(lang.phrase(defect.title), _WIDTH)}"


def _remedies(defect: Defect, lang: Language) -> Iterator[str]:
    yield from _field(lang("Workaround: "), lang.phrase(defect.workaround))
    yield from _field(lang("Fixed in: "), defect.fixed_in)


def _field(label: str, value: str | None) -> Iterator[str]:
    if value:
        yield f"  {label}{one_line(value, _WIDTH)}"


def _presence(present: bool | None, lang: Language) -> str:
    if present is None:
        return lang("may be in this stack")
    return lang("in this stack") if present else lang("not in this stack")
