"""The first bad commit of each breakage."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ascend_hil.record.compare import effect_of
from ascend_hil.record.model import Check
from ascend_hil.record.question import Effect, Entry
from ascend_hil.review.bisection import Mark, suspects
from ascend_hil.review.checkout import Checkout
from ascend_hil.review.results import Results
from ascend_hil.review.runner import NoImport, Runner, Version
from ascend_hil.text import some


@dataclass(frozen=True)
class CommitSearch:
    checkout: Checkout
    runner: Runner
    results: Results
    base: Version
    head: Version

    def with_first_bad(self, entries: Sequence[Entry], checks: Mapping[str, Check]) -> Iterator[Entry]:
        """One check stands for each entry. A commit runs them all at once, since their searches overlap."""
        witnesses = [checks[entry.checks[0]] for entry in entries if entry.effect.is_regression]
        old = self.results.of(self.base, witnesses)

        @functools.cache
        def results_at(commit: str) -> Mapping[str, Check]:
            try:
                return self.results.of(Version(commit, self.checkout.files_at(commit)), witnesses)
            except NoImport:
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
