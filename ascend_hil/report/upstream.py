"""A known defect as a report in Markdown, for upstream's tracker. It names no path and no host."""

import re
from collections.abc import Iterator, Sequence

from ascend_hil import __version__
from ascend_hil.defects import KnownDefect
from ascend_hil.record.describe import WHO_MEETS
from ascend_hil.record.model import Exposure, Run, Subject
from ascend_hil.report import facts
from ascend_hil.report.defects_output import affected_versions, further_needs
from ascend_hil.text import one_line

_ALWAYS_NAMED = ("verl", "transformers", "torch")
# Less than document.py escapes, because people edit this text before they file it.
_MARKUP = re.compile(r"(?P<code>`[^`]*`)|[*<~$]|(?<!\w)_|_(?!\w)")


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


def _harm(defect: KnownDefect) -> Iterator[str]:
    if defect.harm:
        yield _prose(defect.harm)
    if defect.severity == "silent":
        yield "No error is raised."
    if defect.link:
        yield f"See also {defect.link}"


def _versions(defect: KnownDefect, subjects: Sequence[Subject]) -> Iterator[str]:
    if affected := affected_versions(defect):
        yield f"Affected: {' or '.join(f'`{each}`' for each in affected)}"
    names = {*_ALWAYS_NAMED, *(name for ranges in defect.affects for name in ranges)}
    if own := [f"- {each.name} {_prose(facts.describe_subject(each))}" for each in subjects if each.name in names]:
        doubt = {True: "", False: ", which is not affected", None: ", which may not be affected"}
        yield f"The reporter's stack{doubt[defect.present_where_installed(subjects)]}:"
        yield "\n".join(own)


def _conditions(defect: KnownDefect) -> Iterator[str]:
    yield f"{WHO_MEETS[Exposure(defect.exposure)]}."
    if defect.triggers:
        yield (
            "A job meets it if all conditions of one line hold. `shape.` names a trait of the model. `own.`, "
            "`engine.`, `model.` and the like name that part of the config of the actor, critic or reference policy."
        )
        ways = ([*(f"`{each}`" for each in it.when), *map(_prose, further_needs(it))] for it in defect.triggers)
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
