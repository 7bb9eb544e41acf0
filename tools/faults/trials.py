"""Tries the checks on each fault, and counts the results. It is the same for every source of faults."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import pytest

from ascend_hil.errors import HilError
from ascend_hil.files import temporary_folder
from ascend_hil.record.model import FAILURES, Check, Fault, Outcome
from ascend_hil.review.change import Change
from ascend_hil.review.choice import choose
from ascend_hil.review.plugin import choice_arguments
from ascend_hil.review.reach_map import MAPPED_SUBJECT, edited_test_files, load_map
from ascend_hil.simulation import describe_simulated_subjects
from tools.copies import files_of, installed_files
from tools.runs import run_checks

_subjects = functools.cache(lambda: describe_simulated_subjects([]))


class TrialOutcome(StrEnum):
    CAUGHT = "caught"
    NO_EFFECT = "no effect"  # missed, and listed as changing nothing
    KNOWN_GAP = "known gap"  # missed, and listed as something that no check covers
    MISSED = "MISSED"
    ERROR = "ERROR"  # the trial shows nothing about the checks
    NOT_COVERED = "not covered"  # this environment lacks what the fault needs


@dataclass(frozen=True)
class FaultTrial:
    name: str
    area: str
    make_copy: Callable[[Path], None]  # fills a folder with the faulty copy of a package
    selections: Sequence[Sequence[str]]  # pytest's arguments for each run. The first catch ends the trial
    why_not_covered: str | None = None
    if_missed: TrialOutcome = TrialOutcome.MISSED
    note: str = ""  # shown if it is missed
    verify: Callable[[Check], None] = lambda check: None  # raises if this check's failure is not the expected one


@dataclass(frozen=True)
class TrialResult:
    trial: FaultTrial
    outcome: TrialOutcome
    detail: str  # for a catch, the id of the check

    def __str__(self) -> str:
        return f"{self.trial.name}: {self.outcome}: {self.detail}".removesuffix(": ")


def try_one(trial: FaultTrial) -> TrialResult:
    if trial.why_not_covered:
        return TrialResult(trial, TrialOutcome.NOT_COVERED, trial.why_not_covered)
    try:
        check = catching_check(trial.make_copy, trial.selections)
        if check is None:
            return TrialResult(trial, trial.if_missed, trial.note)
        trial.verify(check)
    except HilError as error:
        return TrialResult(trial, TrialOutcome.ERROR, str(error))
    return TrialResult(trial, TrialOutcome.CAUGHT, check.id)


def try_all(
    trials: Iterable[FaultTrial], jobs: int, attempt: Callable[[FaultTrial], TrialResult] = try_one
) -> list[TrialResult]:
    """Prints each result as it comes."""
    results = []
    with ThreadPoolExecutor(jobs) as pool:
        for result in pool.map(attempt, trials):
            print(result, flush=True)
            results.append(result)
    return results


def table(results: Sequence[TrialResult]) -> str:
    counts: dict[str, Counter[TrialOutcome]] = defaultdict(Counter)
    for result in results:
        counts[result.trial.area][result.outcome] += 1
    counts["all"] = Counter(result.outcome for result in results)
    rows = [["Area", *(outcome.capitalize() for outcome in TrialOutcome)], ["---"] * (1 + len(TrialOutcome))]
    rows += [[area, *(str(count[outcome]) for outcome in TrialOutcome)] for area, count in counts.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def catching_check(make_copy: Callable[[Path], None], selections: Iterable[Sequence[str]]) -> Check | None:
    """The first selected check that blames the subject in the copy.

    For a copy of verl, only those run that `ascend-hil review` would choose. A failure of the harness or of the
    environment shows nothing about the checks, and raises.
    """
    with temporary_folder("ascend-hil-fault-") as copy:
        make_copy(copy)
        chosen = _as_review_chooses(copy) if (copy / MAPPED_SUBJECT).is_dir() else []
        for selection in selections:
            if check := _first_failure([*selection, *chosen], copy):
                return check
    return None


def healthy_checks(ids: Sequence[str]) -> list[Check]:
    """Those of these checks that pass on the installed subjects, or fail there as a known defect predicts."""
    run = run_checks(["--level=full", *ids]).run
    checks = run.checks if run else []
    return [check for check in checks if check.outcome in (Outcome.PASSED, Outcome.KNOWN_DEFECT)]


def _as_review_chooses(copy: Path) -> list[str]:
    change, reach = Change(installed_files(), files_of(copy / MAPPED_SUBJECT)), load_map()
    return choice_arguments(choose(change, reach, _subjects(), edited_test_files(reach.suites)), copy)


def _first_failure(selection: Sequence[str], copy: Path) -> Check | None:
    project = copy if (copy / "ascend_hil").is_dir() else None  # a copy of the mocks brings the whole project
    done = run_checks(["-x", *selection], [copy], project=project)
    checks = done.run.checks if done.run and done.status == pytest.ExitCode.TESTS_FAILED else []
    blamed = next((check for check in checks if check.outcome in FAILURES and check.fault is Fault.SUBJECT), None)
    if blamed is None:
        if done.status not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            raise HilError("the run broke without judging the changed copy", f"Its output ends:\n{done.output}")
    elif blamed.outcome is Outcome.TIMED_OUT and not _is_quick_without_the_fault(blamed):
        raise HilError(f"{blamed.id} timed out, and is slow without the fault too", "Run it again with less load.")
    return blamed


def _is_quick_without_the_fault(timed_out: Check) -> bool:
    return any(check.duration < timed_out.duration / 2 for check in healthy_checks([timed_out.id]))
