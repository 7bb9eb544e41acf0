"""Known defects for people: a list, one defect in full, and a report for upstream that names no path and no host."""

import itertools
import re
from collections.abc import Iterator, Sequence

from ascend_hil import __version__
from ascend_hil.defects import KnownDefect
from ascend_hil.defects.triggers import Trigger
from ascend_hil.node.generations import GENERATIONS
from ascend_hil.record.describe import WHO_MEETS, severity
from ascend_hil.record.model import Defect, Exposure, Run, Subject
from ascend_hil.report import facts
from ascend_hil.report.language import ENGLISH, Language
from ascend_hil.text import one_line

_WIDTH = 1000
_ALWAYS_NAMED = ("verl", "transformers", "torch")
# Less than document.py escapes, because people edit this text before they file it.
_MARKUP = re.compile(r"(?P<code>`[^`]*`)|[*<~$]|(?<!\w)_|_(?!\w)")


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
        yield from _field(lang("A job meets it with: "), "; ".join([*trigger.when, *_further_needs(trigger)]))
    yield from _field(lang("Harm: "), known.harm)
    yield from _remedies(defect, lang)
    yield from _field(lang("Affects: "), "; ".join(_affected_versions(known)))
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


def upstream_report(
    defect: KnownDefect, subjects: Sequence[Subject], reproducer: str | None, diff: str | None, run: Run | None = None
) -> str:
    """`diff` is None where there is no fix that fits. `run` may have shown the defect on hardware."""
    sections = {
        "Harm": _harm(defect),
        "Versions": _versions(defect, subjects),
        "Conditions": _conditions(defect),
        "How it was seen": _evidence(defect, run),
        "Reproducer": [_fenced(reproducer, "python") if reproducer else "There is no separate script."],
        "Workaround": [_prose(defect.workaround)] if defect.workaround else [],
        "Proposed fix": _fix(defect, diff),
    }
    paragraphs = [f"# {_prose(defect.title)}"]
    for heading, content in sections.items():
        if own := list(content):
            paragraphs += [f"## {heading}", *own]
    return "\n\n".join(paragraphs) + "\n"


def _affected_versions(known: KnownDefect) -> list[str]:
    return [" + ".join(f"{name}{versions}" for name, versions in each.items()) for each in known.affects]


def _further_needs(trigger: Trigger) -> Iterator[str]:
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


def _harm(defect: KnownDefect) -> Iterator[str]:
    if defect.harm:
        yield _prose(defect.harm)
    if defect.severity == "silent":
        yield "No error is raised."
    if defect.link:
        yield f"See also {defect.link}"


def _versions(defect: KnownDefect, subjects: Sequence[Subject]) -> Iterator[str]:
    if affected := _affected_versions(defect):
        yield f"Affected: {' or '.join(f'`{each}`' for each in affected)}"
    names = {*_ALWAYS_NAMED, *(name for ranges in defect.affects for name in ranges)}
    if own := [f"- {each.name} {_prose(facts.describe_subject(each))}" for each in subjects if each.name in names]:
        remark = {True: "", False: ", which is not affected", None: ", which may not be affected"}
        yield f"The reporter's stack{remark[defect.present_where_installed(subjects)]}:"
        yield "\n".join(own)


def _conditions(defect: KnownDefect) -> Iterator[str]:
    yield f"{WHO_MEETS[Exposure(defect.exposure)]}."
    if defect.triggers:
        yield (
            "A job meets it if all conditions of one line hold. `shape.` names a trait of the model. `own.`, "
            "`engine.`, `model.` and the like name that part of the config of the actor, critic or reference policy."
        )
        ways = ([*(f"`{each}`" for each in it.when), *map(_prose, _further_needs(it))] for it in defect.triggers)
        yield "\n".join(f"- {', '.join(way)}" for way in ways)


def _evidence(defect: KnownDefect, run: Run | None) -> Iterator[str]:
    found = f"ascend-hil {__version__} lists it as `{defect.id}`. It was seen on a simulated Ascend device on a CPU"
    if chips := _hardware_that_showed(defect, run):
        yield f"{found}, where the figures above were measured. A run on {_prose(', '.join(chips))} showed it too."
    else:
        yield f"{found}, and not on an NPU."
    if defect.seen_in != "upstream":
        yield "A stand-in took the place of a package there, so the real package may behave differently."
    yield "These checks of ascend-hil show it:"
    yield "\n".join(f"- `suites/{check}`" for check in defect.checks)


def _hardware_that_showed(defect: KnownDefect, run: Run | None) -> list[str]:
    if run is None or any(node.simulated for node in run.nodes):
        return []
    shown_on = {check.generation for check in run.checks if check.defect == defect.id and check.hardware}
    return list(dict.fromkeys(node.soc_name for node in run.nodes if node.generation in shown_on))


def _fix(defect: KnownDefect, diff: str | None) -> Iterator[str]:
    if defect.fix and diff:
        yield f"It was made for {defect.fix.made_for}."
        yield _fenced(diff, "diff")
    elif defect.fix:
        yield f"With {defect.fix.made_for} installed, `ascend-hil defects {defect.id} --patch` prints one."


def _prose(text: str) -> str:
    return _MARKUP.sub(lambda found: found["code"] or f"\\{found[0]}", one_line(text, 2000))


def _fenced(code: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return "\n".join([fence + language, code.removesuffix("\n"), fence])
