"""`review --bisect`: the first bad commit of each breakage."""

import functools
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from ascend_hil.record.compare import effect_of
from ascend_hil.record.model import Check
from ascend_hil.record.question import Effect, Entry
from ascend_hil.review.checkout import Checkout
from ascend_hil.review.runner import ResultCache, Runner, SubjectImportError, Version
from ascend_hil.subjects.git import git
from ascend_hil.text import some

Mark = Literal["good", "bad", "skip"]


@dataclass(frozen=True)
class CommitSearch:
    checkout: Checkout
    runner: Runner
    results: ResultCache
    base: Version
    head: Version

    def with_first_bad(self, entries: Sequence[Entry], checks: Mapping[str, Check]) -> Iterator[Entry]:
        """One check stands for each entry. Each commit runs them all at once, since the searches overlap."""
        samples = [checks[entry.checks[0]] for entry in entries if entry.effect.is_regression]
        old = self.results.of(self.base, samples)

        @functools.cache
        def results_at(commit: str) -> Mapping[str, Check]:
            try:
                return self.results.of(Version(commit, self.checkout.files_at(commit)), samples)
            except SubjectImportError:
                return {}

        def first_bad(check: str) -> str:
            def judge(commit: str) -> Mark:
                effect = effect_of(old[check], results_at(commit)[check]) if results_at(commit) else Effect.NOT_JUDGED
                if effect and effect.is_regression:
                    return "bad"
                return "skip" if effect is Effect.NOT_JUDGED else "good"

            if self.head.dirty and judge(self.head.commit) == "good":
                return "your uncommitted changes"
            return self._named(
                suspects(self.checkout, self.base.commit, self.head.commit, judge, self.runner.new_folder())
            )

        for entry in entries:
            yield replace(entry, first_bad=first_bad(entry.checks[0])) if entry.effect.is_regression else entry

    def _named(self, commits: Sequence[str]) -> str:
        if not commits:
            return "none of yours. The base has a fix that this branch lacks: rebase it"
        if len(commits) == 1:
            return self.checkout.describe(commits[0])
        return f"one of {', '.join(some([commit[:9] for commit in commits], 5))}, since some could not be judged"


def suspects(checkout: Checkout, good: str, bad: str, judge: Callable[[str], Mark], folder: Path) -> list[str]:
    """The first bad commit. Several if some could not be judged, and none if the fork point is bad already.

    To leave the checkout alone, `git bisect` runs in a new repository in `folder` that borrows its objects.
    """
    git(folder, "init", "--bare", "--template=")
    (folder / "objects/info/alternates").write_text(f"{_git_path(checkout, 'objects')}\n")
    if (shallow := _git_path(checkout, "shallow")).exists():
        shutil.copy(shallow, folder)
    (folder / "HEAD").write_text(f"{bad}\n")
    own = Checkout(checkout.subject, folder)
    git(folder, "bisect", "start", "--no-checkout", bad, good)
    judged = {good, bad}
    while (commit := own.commit("BISECT_HEAD")) not in judged:  # it stays where it is when git has finished
        judged.add(commit)
        git(folder, "bisect", judge(commit), commit)
    return own.text("rev-list", "refs/bisect/bad", "--not", "--glob=refs/bisect/good-*").split()


def _git_path(checkout: Checkout, name: str) -> Path:
    return checkout.folder / checkout.text("rev-parse", "--git-path", name).removesuffix("\n")
