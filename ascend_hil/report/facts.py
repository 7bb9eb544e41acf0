"""What the terminal summary and the pages both say about runs, worked out once."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from ascend_hil.node.model import Node
from ascend_hil.record.compare import signature
from ascend_hil.record.model import AREAS, FAILURES, Check, Defect, Outcome, Run, Subject
from ascend_hil.report.language import ENGLISH, Language
from ascend_hil.text import Phrase, one_line

BROKEN = FAILURES | {Outcome.INTERRUPTED}
FIX_THE_CAUSE = "They rely on what that check found broken, and say nothing about verl. Fix it, and run them again."
_WORST_NAMED = 3


def tally(checks: Iterable[Check]) -> dict[Outcome, int]:
    counts = Counter(check.outcome for check in checks)
    return {outcome: counts[outcome] for outcome in Outcome if counts[outcome]}


def generations(checks: Iterable[Check]) -> list[str]:
    return sorted({check.generation for check in checks})


def by_area(checks: Iterable[Check]) -> dict[str, dict[str, list[Check]]]:
    """Area, then generation, with the areas in their usual order."""
    grid: dict[str, dict[str, list[Check]]] = {area: {} for area in AREAS}
    for check in checks:
        grid.setdefault(check.area, {}).setdefault(check.generation, []).append(check)
    return {area: row for area, row in grid.items() if row}


def describe_node(node: Node, lang: Language = ENGLISH) -> str:
    kind = lang("simulated") if node.simulated else lang("hardware {host}", host=node.hostname)
    devices, driver = lang.count(len(node.devices), "device"), lang("driver {version}", version=node.driver_version)
    return f"{kind}, {node.soc_name}, {devices}, {driver}, CANN {node.cann_version}, torch_npu {node.torch_npu_version}"


def describe_subject(subject: Subject, lang: Language = ENGLISH) -> str:
    """Version and provenance, without name or location."""
    return ", ".join([subject.version or lang("version unknown"), *provenance(subject, lang)])


def provenance(subject: Subject, lang: Language = ENGLISH) -> list[str]:
    parts = []
    if subject.commit:
        parts.append(f"commit {subject.commit[:12]}")
    if subject.dirty:
        parts.append(lang("with uncommitted changes"))
    if subject.stand_in_for:
        parts.append(lang("stand-in for {commit}", commit=subject.stand_in_for[:12]))
    return parts


def describe_suite(run: Run) -> str:
    return describe_subject(Subject("ascend-hil", run.suite_version, "", run.suite_commit, run.suite_dirty))


def open_defects(runs: Sequence[Run]) -> list[tuple[Defect, list[Check]]]:
    """Each defect that a check showed as expected, with those checks. The most harmful comes first."""
    stored = sorted((defect for run in runs for defect in run.defects), key=lambda defect: defect.rank)
    known = {defect.id: defect for defect in reversed(stored)}  # where runs disagree, the worst stays
    shown = defaultdict(list)
    for run in runs:
        for check in run.checks:
            if check.outcome is Outcome.KNOWN_DEFECT and check.defect in known:
                shown[check.defect].append(check)
    found = [(known[name], checks) for name, checks in shown.items()]
    return sorted(found, key=lambda pair: pair[0].rank)


def silent_defects(runs: Sequence[Run], excluded: Collection[str] = ()) -> list[tuple[Defect, list[Check]]]:
    """Those of `open_defects` that change results."""
    return [(it, checks) for it, checks in open_defects(runs) if it.changes_results and it.id not in excluded]


def name_worst(defects: Iterable[Defect]) -> str:
    """The few that harm most, in order. Empty if all are latent."""
    ranked = sorted((defect for defect in defects if not defect.latent), key=lambda defect: defect.rank)
    return ", ".join(dict.fromkeys(defect.id for defect in ranked[:_WORST_NAMED]))


def failures_by_cause(checks: Iterable[Check]) -> list[list[Check]]:
    """One cause often fails many checks: a runtime check explains them, they show one known defect, or they differ
    only in their numbers. Such a runtime check comes first, since it is the one to fix, and then what it explains.
    """
    broken = [check for check in checks if check.outcome in BROKEN]
    explaining = {check.explained_by for check in broken}
    causes: dict[object, list[Check]] = defaultdict(list)
    for check in sorted(broken, key=lambda check: (check.id not in explaining, not check.explained_by)):
        causes[check.explained_by or check.defect or signature(check)].append(check)
    return list(causes.values())


def describe_explained(checks: Sequence[Check]) -> str:
    """For one group of `failures_by_cause` that a runtime check explains."""
    values = {"areas": ", ".join(by_area(checks)), "check": checks[0].explained_by}
    if len(checks) == 1:
        return Phrase("1 failure in {areas} is explained by {check}", **values)
    return Phrase("{n} failures in {areas} are explained by {check}", n=len(checks), **values)


def no_longer_reproducing(checks: Iterable[Check]) -> Counter[str]:
    return Counter(name for check in checks for name in check.no_longer_reproduces)


def reasons(checks: Iterable[Check], outcome: Outcome) -> list[tuple[str, int]]:
    """Each reason for this outcome once, with the number of checks."""
    given = Counter(one_line(check.message, 500) or "no reason given" for check in checks if check.outcome is outcome)
    return given.most_common()


def attempts(checks: Iterable[Check]) -> dict[str, list[Check]]:
    grouped = defaultdict(list)
    for check in checks:
        grouped[check.id].append(check)
    return dict(grouped)


def reused_from(check: Check) -> list[str]:
    """The checks of other simulated generations whose launches stood for this one's."""
    return list(dict.fromkeys(launch.reused_from for launch in check.launches if launch.reused_from))
