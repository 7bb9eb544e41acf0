"""A review: import what changed, run the checks that reach it, compare with the base, and record what was judged."""

import shlex
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ascend_hil import __version__
from ascend_hil.defects import load_defects
from ascend_hil.errors import HilError
from ascend_hil.gate.must_pass import OUR_LIST, load_must_pass
from ascend_hil.lab.settings import Settings
from ascend_hil.paths import root
from ascend_hil.plugin import run_folder
from ascend_hil.plugin.options import command_for
from ascend_hil.record.model import AREAS, JUDGED, LEVELS, Check, Outcome, Run
from ascend_hil.record.question import About, Effect, Entry, Question, Requirement, Review
from ascend_hil.review.bisection import CommitSearch
from ascend_hil.review.change import Change
from ascend_hil.review.checkout import Checkout
from ascend_hil.review.choice import DEFAULT_GENERATION, Choice, choose, choose_without_map
from ascend_hil.review.effects import entries_of, needs_base
from ascend_hil.review.own_checks import module_of_check, same_code_check
from ascend_hil.review.plugin import EarlyStop, choice_arguments
from ascend_hil.review.reach_map import MAPPED_SUBJECT, edited_test_files, load_map
from ascend_hil.review.requirements import LineCoverage, demands_of, requirement_for
from ascend_hil.review.runner import ResultCache, Runner, SubjectImportError, Version
from ascend_hil.review.tracing import LOADED, Line
from ascend_hil.simulation import describe_simulated_subjects
from ascend_hil.subjects.checkouts import checkout_commit
from ascend_hil.subjects.provenance import describe
from ascend_hil.text import count

_FIRST_TRY = 3  # checks to trace on the base first; the quickest few usually run every removed line


@dataclass(frozen=True)
class ReviewRequest:
    checkout: Checkout
    base: str
    folder: Path  # for the record
    areas: Sequence[str] = ()  # none means all
    bisect: bool = False
    keep_going: bool = False  # after a breakage, with the checks that reach the same change


class Reviewer:
    def __init__(self, request: ReviewRequest, runner: Runner) -> None:
        checkout = request.checkout
        self._request, self._runner, self._subject = request, runner, checkout.subject
        base, head, working = checkout.commit(request.base), checkout.commit("HEAD"), checkout.working_files()
        self._base = Version(base, checkout.files_at(base))
        self._head = Version(head, working, dirty=working != checkout.files_at(head))
        if f"{self._subject}/__init__.py" not in self._base.files:
            raise HilError(f"the commit {base[:9]} has no {self._subject} package", "Name a commit that has it.")
        self._others = [each for each in describe_simulated_subjects([]) if each.name != self._subject]
        self._results = ResultCache(runner, self._others)
        self._defects = load_defects(root() / "suites")
        self._change = Change(self._base.files, self._head.files)
        self._demands = demands_of(self._change, self._subject)

    def review(self) -> Run:
        """The record of the working tree, with the question and the comparison that its verdict follows from."""
        run_folder.prepare(self._request.folder)
        try:
            return self._reviewed()
        except SubjectImportError as error:
            raise HilError(
                f"the base {self._base.commit[:9]} does not import here: {error.cause}",
                "Install what it needs, or name a later commit as the base.",
            ) from None

    def _reviewed(self) -> Run:
        own, entries = self._import_changed_modules()
        choice, notes = self._choice(), []
        if _regressions(entries):
            choice = Choice(needed=False)
            notes.append("No other check ran, because a module does not import.")
        run, lines, left_out = self._run_with_early_stop(choice) if choice.needed else (self._without_checks(), {}, 0)
        if left_out:
            notes.append(f"Left out {count(left_out, 'check')} of the same broken code: see --keep-going.")
        entries += self._compared_with_base(run.checks)
        coverage = LineCoverage(run.checks, lines, _regressions(entries), complete=not left_out)
        # A breakage already decides the verdict, so it needs no further run.
        never_run = set() if _regressions(entries) else self._removed_but_never_run(choice, coverage)
        requirements = list(self._requirements(choice, run.checks, coverage, never_run))
        notes += self._notes_on_scope(run, choice)
        if self._change.prose or not requirements:
            own.append(same_code_check(self._subject, self._change.prose))
            requirements += [Requirement(name, (own[-1].id,)) for name in self._change.prose or [self._subject]]
        self._add_to_record(run, own, requirements)
        entries.sort(key=lambda entry: list(Effect).index(entry.effect))
        if self._request.bisect:
            entries = self._bisected(entries, run.checks, notes)
        unreached = {file: found for file, it in self._demands.items() if (found := tuple(coverage.unreached(it)))}
        run.review = Review(self._subject, tuple(entries), unreached, tuple(notes), self._narrowed_to())
        return run

    def _choice(self) -> Choice:
        if self._subject == MAPPED_SUBJECT:
            return choose(self._change, load_map(), self._others, edited_test_files(load_map().suites))
        return choose_without_map(self._change, self._subject)

    def _import_changed_modules(self) -> tuple[list[Check], list[Entry]]:
        modules = list(dict.fromkeys(module for each in self._demands.values() for module in each.modules))
        checks = self._runner.imports(self._runner.copy(self._head), modules) if modules else []
        for check in checks:
            path, module = shlex.quote(str(self._request.checkout.folder)), module_of_check(check.id)
            check.reproduce = f"PYTHONPATH={path} ascend-hil sim {DEFAULT_GENERATION} -- python -c 'import {module}'"
        entries = self._compared_with_base(checks)
        if not _regressions(entries) and any(check.outcome is not Outcome.PASSED for check in checks):
            self._runner.require_import(self._runner.copy(self._base))
        return checks, entries

    def _run_with_early_stop(self, choice: Choice) -> tuple[Run, dict[str, set[Line]], int]:
        """Also returns how many checks were left out. Only a failure that the base lacks may leave any out."""
        if not self._request.keep_going:
            stop = EarlyStop(self._runner.new_folder())
            run, lines = self._run_checks(choice, *stop.arguments)
            if not (left_out := stop.left_out):
                return run, lines, 0
            run.checks = [check for check in run.checks if check.id not in left_out]
            run.plan = tuple(check.id for check in run.checks)
            if stop.failed <= _regressions(self._compared_with_base(run.checks)):
                return run, lines, len(left_out)
            run_folder.empty(self._request.folder)
        return *self._run_checks(choice), 0

    def _run_checks(self, choice: Choice, *options: str) -> tuple[Run, dict[str, set[Line]]]:
        """Also returns the lines that each check ran."""
        areas = " or ".join(self._request.areas) or "not cluster"
        selection = [*choice_arguments(choice, self._runner.new_folder()), "-m", f"({areas}) and not hardware"]
        selection += [f"--review-of={self._base.commit}", *options]
        wanted = (line for each in self._demands.values() for line in each.lines())
        traced = {*(file for file, _ in wanted), *(self._demands.keys() & self._head.files.keys())}
        run, lines = self._runner.traced(self._head, traced, selection, self._seconds(choice), self._request.folder)
        self._results.keep(self._head, run.checks)
        settings = Settings(node="sim", **{self._subject: self._request.checkout.folder})  # type: ignore[arg-type]
        for check in run.checks:
            check.reproduce = command_for(check.id, check.level, settings)
        return run, lines

    def _compared_with_base(self, checks: Sequence[Check]) -> list[Entry]:
        wanted = [check for check in checks if needs_base(check, self._defects, self._subject)]
        return entries_of(self._results.of(self._base, wanted), checks, self._defects)

    def _removed_but_never_run(self, choice: Choice, coverage: LineCoverage) -> set[Line]:
        """A check can notice that a statement is gone only if it ran that statement on the base."""
        left = {(file, line) for file, demands in self._demands.items() for line in demands.removed}
        files = {file for file, _ in left}
        expected = {check_id for file in files for check_id in choice.expected(file, coverage.judging_checks)}
        likely = expected | coverage.of((file, LOADED) for file in files)
        checks = [check for check in coverage.judging_checks if check.id in likely]
        checks.sort(key=lambda check: (check.id not in expected, check.duration))
        for batch in (checks[:_FIRST_TRY], checks[_FIRST_TRY:]):
            if left and batch:
                seconds = sum(check.duration for check in batch)
                run, lines = self._runner.traced(self._base, files, self._runner.selecting(batch), seconds)
                on_the_base = LineCoverage(run.checks, lines)
                left = {line for line in left if not on_the_base.of([line])}
        return left

    def _requirements(
        self, choice: Choice, checks: Sequence[Check], coverage: LineCoverage, never_run: set[Line]
    ) -> Iterator[Requirement]:
        for file, demands in self._demands.items():
            own = [line for other, line in never_run if other == file]
            yield requirement_for(file, demands, coverage, choice.expected(file, checks), own)
        if any(not file.startswith(f"{self._subject}/") for file in (*self._change.code, *self._change.data)):
            yield Requirement(f"{self._subject}'s docs and scripts", tuple(check.id for check in checks))
        for link in self._request.checkout.changed_links(self._base.commit):
            yield Requirement(link, why_not="a review does not follow a link or a submodule")

    def _bisected(self, entries: Sequence[Entry], checks: Sequence[Check], notes: list[str]) -> list[Entry]:
        """The verdict is known already, and nothing that stops the search may lose it."""
        search, found = CommitSearch(self._request.checkout, self._runner, self._results, self._base, self._head), []
        try:
            for entry in search.with_first_bad(entries, {check.id: check for check in checks}):
                found.append(entry)
        except (KeyboardInterrupt, HilError) as error:
            notes.append(f"--bisect did not finish: {getattr(error, 'cause', 'it was interrupted')}.")
        return [*found, *entries[len(found) :]]

    def _add_to_record(self, run: Run, own: Sequence[Check], requirements: Sequence[Requirement]) -> None:
        run.checks, run.plan = [*own, *run.checks], (*(check.id for check in own), *(run.plan or ()))
        run.question = Question(About.CHANGE, tuple(requirements))
        package = str(self._request.checkout.folder / self._subject)
        run.subjects = tuple(replace(it, location=package) if it.name == self._subject else it for it in run.subjects)

    def _seconds(self, choice: Choice) -> float:
        areas, levels = self._request.areas or AREAS, LEVELS[: LEVELS.index(self._runner.level) + 1]
        checks = [check for check in load_must_pass(OUR_LIST) if check.area in areas and check.level in levels]
        return choice.seconds(checks, load_map().seconds)

    def _without_checks(self) -> Run:
        now, reviewed = time.time(), describe(self._subject, [str(self._runner.copy(self._head))])
        run = Run(run_folder.new_run_id(), __version__, checkout_commit(root()), now, (), self._runner.level, ended=now)
        subjects = tuple(filter(None, [reviewed, *self._others]))
        return replace(run, complete=True, subjects=subjects, review_of=self._base.commit)

    def _narrowed_to(self) -> str:
        level = [] if self._runner.level == LEVELS[-1] else [f"level {self._runner.level}"]
        return ", ".join([*self._request.areas, *level])

    def _notes_on_scope(self, run: Run, choice: Choice) -> Iterator[str]:
        if not (self._change.code or self._change.data):
            yield f"In {self._subject}/, nothing but comments, docs or layout has changed. Other files are not judged."
        if not choice.needed:
            return
        judged = Counter(check.generation.upper() for check in run.checks if check.outcome in JUDGED)
        places = ", ".join(f"{count(number, 'check')} on a simulated {name}" for name, number in judged.most_common())
        yield f"Ran {places or 'no check'}."
        if judged and not choice.names_a_chip:
            generation = DEFAULT_GENERATION.upper()
            yield f"The change names no chip, so {generation} stands for all, except in identity and ipc."
        yield from (f"Ran more: {reason}." for reason in choice.reasons)
        if lacking := [
            check.excuse.subject for check in run.checks if check.outcome is Outcome.NOT_COVERED and check.excuse
        ]:
            names = ", ".join(sorted(set(map(str, lacking))))
            yield f"Not covered: {count(len(lacking), 'check')}, for lack of {names}."


def _regressions(entries: Sequence[Entry]) -> set[str]:
    return {check_id for entry in entries if entry.effect.is_regression for check_id in entry.checks}
