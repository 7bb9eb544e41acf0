"""Real fixes from verl's history, undone one at a time on a copy of the installed release."""

import contextlib
import functools
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.files import read_own_toml, temporary_folder, write_whole
from ascend_hil.paths import cache_dir
from ascend_hil.review.checkout import Checkout
from ascend_hil.subjects.digests import suite_digest
from ascend_hil.subjects.git import git
from ascend_hil.subjects.provenance import describe_subjects
from ascend_hil.validation import from_json
from tools.copies import copy_packages, why_not_covered
from tools.faults.trials import FaultTrial, TrialOutcome, TrialResult, catching_check, healthy_checks, try_all, try_one

_PACKAGE = "verl"
# The first line whose text is in the path of a changed file names the area that is tried first.
_AREA_BY_PATH = (
    ("checkpoint_engine/", "transfer"),
    ("weight_transfer", "transfer"),
    ("megatron", "megatron"),
    ("mcore", "megatron"),
    ("trainer/", "algorithm"),
    ("utils/device", "identity"),
)


@dataclass(frozen=True)
class UpstreamFix:
    commit: str
    undone: str  # what happens to a job without it
    area: str  # the likeliest to notice
    try_first: tuple[str, ...] = ()  # checks, as pytest's arguments below suites/. They only save time
    needs: tuple[str, ...] = ()  # as for a planted fault: without these, undoing it changes nothing
    why_missed: str = ""
    stops_the_run: bool = False  # with an error that does not blame verl, which is no catch


@dataclass(frozen=True)
class FixList:
    since: str
    until: str  # the last commit that was read
    fix: tuple[UpstreamFix, ...]
    left_out: dict[str, str]  # the reason, by commit

    @property
    def commits(self) -> list[str]:
        return [*(fix.commit for fix in self.fix), *self.left_out]


@dataclass(frozen=True)
class Commit:
    id: str
    title: str
    files: list[str]  # like the diff, only those of the package
    diff: bytes


def load_listing() -> FixList:
    return from_json(FixList, read_own_toml(Path(__file__).with_name("regressions.toml")))


def unlisted(folder: Path) -> list[Commit]:
    """The fixes that undo cleanly and are not listed. verl's rules require that a fix says so in its title."""
    clone, listing = _open_clone(folder), load_listing()
    log = clone.text("log", f"--since={listing.since} 00:00 +0000", "--format=%H %s", "HEAD").splitlines()
    new = [line for line in log if "fix" in line.lower() and not line.startswith(tuple(listing.commits))]
    commits = [_read_commit(clone, line.split()[0]) for line in new]
    with temporary_folder("ascend-hil-regression-") as copy:
        copy_packages([_PACKAGE], copy)
        return [commit for commit in commits if _undo(commit, copy, "--check")]


class Regressions:
    """The trials take hours, so each result is saved, and an interrupted run goes on where it was."""

    def __init__(self, generation: str, level: str, likeliest_only: bool) -> None:
        self._options = ["-m", generation, f"--level={level}"]
        self._likeliest_only = likeliest_only
        # A result holds only for these checks on these subjects.
        key = hashlib.sha256(repr((generation, level, describe_subjects([]), suite_digest())).encode())
        self._saved = cache_dir(f"regressions/{key.hexdigest()[:16]}")

    def results(self, folder: Path, names: Sequence[str], jobs: int) -> list[TrialResult]:
        clone, listing = _open_clone(folder), load_listing()
        commits = [_read_commit(clone, name) for name in names or [fix.commit for fix in listing.fix]]
        fixes = {commit.id[:9]: (_entry_for(commit, listing), commit) for commit in commits}
        self._try_expected_misses(list(fixes.values()))
        trials = [self._trial(fix, commit) for fix, commit in fixes.values()]
        return self._confirmed(try_all(trials, jobs, lambda trial: self._try(trial, fixes[trial.name][0])))

    def _trial(self, fix: UpstreamFix, commit: Commit) -> FaultTrial:
        selections = [[f"suites/{fix.area}"]]
        if fix.try_first:
            selections.insert(0, [f"suites/{check}" for check in fix.try_first])
        if not self._likeliest_only:
            selections.append(["suites", f"--ignore=suites/{fix.area}"])
        return FaultTrial(
            commit.id[:9],
            fix.area,
            functools.partial(_copy_without, [commit]),
            [[*self._options, *selection] for selection in selections],
            why_not_covered(_PACKAGE, fix.needs),
            if_missed=TrialOutcome.KNOWN_GAP if fix.why_missed else TrialOutcome.MISSED,
            note=fix.why_missed or fix.undone,
        )

    def _try(self, trial: FaultTrial, fix: UpstreamFix) -> TrialResult:
        missed = TrialResult(trial, trial.if_missed, trial.note)
        if saved := self._load(trial.name):
            return TrialResult(trial, TrialOutcome.CAUGHT, saved["check"]) if saved["check"] else missed
        result = try_one(trial)
        if result.outcome is TrialOutcome.ERROR and fix.stops_the_run:
            return missed
        if result.outcome is TrialOutcome.CAUGHT:
            self._save(trial.name, result.detail)
        elif result == missed and not self._likeliest_only:  # a miss in one area must not stand for a miss in all
            self._save(trial.name, None)
        return result

    def _try_expected_misses(self, fixes: Sequence[tuple[UpstreamFix, Commit]]) -> None:
        """A miss takes a whole run, so those that are expected share one. Unless it passes, each is tried alone."""
        waiting = [
            commit
            for fix, commit in fixes
            if fix.why_missed and not fix.stops_the_run
            if not why_not_covered(_PACKAGE, fix.needs) and not self._load(commit.id[:9])
        ]
        if len(waiting) < 2 or self._likeliest_only:
            return
        with contextlib.suppress(HilError):
            if not catching_check(functools.partial(_copy_without, waiting), [[*self._options, "suites"]]):
                for commit in waiting:
                    self._save(commit.id[:9], None)

    def _confirmed(self, results: Sequence[TrialResult]) -> list[TrialResult]:
        """A check that fails anyway has caught nothing. One run tries them all, so that they share their imports."""
        catches = [result for result in results if result.outcome is TrialOutcome.CAUGHT]
        waiting = [result for result in catches if not self._load(result.trial.name)["confirmed"]]
        healthy = {check.id for check in healthy_checks(sorted({each.detail for each in waiting}))} if waiting else ()
        confirmed = []
        for result in results:
            if result in waiting and result.detail in healthy:
                self._save(result.trial.name, result.detail, confirmed=True)
            elif result in waiting:
                reason = f"{result.detail} does not pass with the fix in place either"
                result = replace(result, outcome=TrialOutcome.ERROR, detail=reason)
                print(result, flush=True)
            confirmed.append(result)
        return confirmed

    def _load(self, name: str) -> dict:
        file = self._saved / name
        return json.loads(file.read_text()) if file.exists() else {}

    def _save(self, name: str, check: str | None, confirmed: bool = False) -> None:
        write_whole(self._saved / name, json.dumps({"check": check, "confirmed": confirmed}))


def _entry_for(commit: Commit, listing: FixList) -> UpstreamFix:
    for fix in listing.fix:
        if commit.id.startswith(fix.commit):
            return fix
    areas = (area for part, area in _AREA_BY_PATH if any(part in file for file in commit.files))
    return UpstreamFix(commit.id[:9], commit.title, next(areas, "fsdp"))


def _open_clone(folder: Path) -> Checkout:
    if not git(folder, "ls-tree", "HEAD", _PACKAGE).stdout:
        remedy = "Run `git clone https://github.com/verl-project/verl`, and name that folder with VERL_CLONE=."
        raise HilError(f"{folder} is not a clone of verl", remedy)
    return Checkout(_PACKAGE, folder)


def _read_commit(clone: Checkout, name: str) -> Commit:
    commit = clone.commit(name)
    change = (clone.commit(f"{commit}^"), commit, "--", _PACKAGE)
    # Unlike `git diff`, diff-tree ignores the user's settings.
    files = clone.text("diff-tree", "-r", "--name-only", *change).splitlines()
    diff = git(clone.folder, "diff-tree", "-r", "--binary", *change).stdout
    return Commit(commit, clone.text("log", "-1", "--format=%s", commit).strip(), files, diff)


def _copy_without(commits: Sequence[Commit], folder: Path) -> None:
    copy_packages([_PACKAGE], folder)
    if not all(_undo(commit, folder) for commit in commits):
        raise HilError("it does not undo cleanly on the installed verl", "Choose another commit or release.")


def _undo(commit: Commit, copy: Path, *options: str) -> bool:
    """Whether it undoes cleanly. git replaces each file that it changes, so the installed one stays as it is."""
    # Inside some other repository, git would pass over the whole diff and report success.
    alone = {"GIT_CEILING_DIRECTORIES": str(copy.resolve().parent)}
    return git(copy, "apply", "--reverse", *options, feed=commit.diff, variables=alone).returncode == 0
