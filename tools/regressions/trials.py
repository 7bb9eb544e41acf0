"""Tries the checks on one undone fix, and keeps the result so that an interrupted run can go on."""

import contextlib
import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.files import temporary_folder, write_whole
from ascend_hil.paths import cache_dir, root
from ascend_hil.subjects.provenance import describe_subjects
from tools.faults.plant import blaming_check, copy_package, healthy_checks
from tools.regressions.fixes import UpstreamFix
from tools.regressions.history import PACKAGE, Commit, undo

_DECIDING = ("ascend_hil", "fixtures", "mocks", "suites")


@dataclass(frozen=True)
class RegressionResult:
    check: str | None  # the first that failed
    confirmed: bool = False  # that check has been seen healthy with the fix in place


@dataclass(frozen=True)
class Trials:
    generation: str
    level: str
    likeliest_only: bool
    store: Path

    def result(self, fix: UpstreamFix, commit: Commit) -> RegressionResult:
        file = self.store / commit.id
        if file.exists():
            return RegressionResult(**json.loads(file.read_text()))
        try:
            return self._kept(commit, RegressionResult(_first_failure([commit], self._selections(fix))))
        except HilError:
            if not fix.stops_the_run:
                raise
            return RegressionResult(None)

    def try_together(self, commits: Sequence[Commit]) -> None:
        """A miss takes a whole run, so those that are expected share one. Unless it passes, each is tried alone."""
        waiting = [commit for commit in commits if not (self.store / commit.id).exists()]
        if len(waiting) < 2 or self.likeliest_only:
            return
        with contextlib.suppress(HilError):
            if not _first_failure(waiting, [[*self._common, "suites"]]):
                for commit in waiting:
                    self._kept(commit, RegressionResult(None))

    def confirm(self, catches: Sequence[tuple[Commit, RegressionResult]]) -> dict[str, RegressionResult]:
        """A check that fails anyway has caught nothing. One run tries them all, so that they share their imports."""
        waiting = sorted({result.check for _, result in catches if result.check and not result.confirmed})
        healthy = {check.id for check in healthy_checks(waiting)} if waiting else set()
        return {
            commit.id: self._kept(commit, replace(result, confirmed=result.confirmed or result.check in healthy))
            for commit, result in catches
        }

    @property
    def _common(self) -> list[str]:
        return ["-m", self.generation, f"--level={self.level}"]

    def _selections(self, fix: UpstreamFix) -> Iterator[list[str]]:
        if fix.try_first:
            yield [*self._common, *(f"suites/{check}" for check in fix.try_first)]
        yield [*self._common, f"suites/{fix.area}"]
        if not self.likeliest_only:
            yield [*self._common, "suites", f"--ignore=suites/{fix.area}"]

    def _kept(self, commit: Commit, result: RegressionResult) -> RegressionResult:
        if result.check or not self.likeliest_only:  # a miss in one area must not stand for a miss in all
            write_whole(self.store / commit.id, json.dumps(asdict(result)))
        return result


def _first_failure(commits: Sequence[Commit], selections: Iterable[list[str]]) -> str | None:
    with temporary_folder("ascend-hil-regression-") as copy:
        copy_package(PACKAGE, copy)
        if not all(undo(commit, copy) for commit in commits):
            raise HilError("it does not undo cleanly on the installed verl", "Choose another commit or release.")
        return next(filter(None, (blaming_check(copy, selection, root()) for selection in selections)), None)


def store_for(generation: str, level: str) -> Path:
    """A result holds only for these checks on these subjects."""
    key = hashlib.sha256(repr((generation, level, describe_subjects([]))).encode())
    for file in sorted(file for folder in _DECIDING for file in (root() / folder).rglob("*")):
        if file.is_file() and "__pycache__" not in file.parts:
            key.update(str(file.relative_to(root())).encode() + file.read_bytes())
    return cache_dir(f"regressions/{key.hexdigest()[:16]}")
