"""The course of a review: choose, run the working tree, run the base where that is needed, and compare."""

import shlex
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ascend_hil import __version__
from ascend_hil.defects import load_defects
from ascend_hil.errors import HilError
from ascend_hil.lab.settings import Settings
from ascend_hil.paths import root
from ascend_hil.plugin import run_folder
from ascend_hil.plugin.options import command_for
from ascend_hil.reach.change import Change
from ascend_hil.reach.choice import ONE_GENERATION, Choice, choose, choose_without_map
from ascend_hil.reach.map import MAPPED_SUBJECT, load_map
from ascend_hil.reach.selecting import arguments_for
from ascend_hil.reach.tracing import Line, Tracer
from ascend_hil.record.model import AREAS, JUDGED, Outcome, Run
from ascend_hil.record.review import Effect, Entry, Review
from ascend_hil.review.checkout import Checkout
from ascend_hil.review.culprits import Search
from ascend_hil.review.effects import entries_of, needs_base, unjudged_parts
from ascend_hil.review.results import Results
from ascend_hil.review.runner import NoImport, Runner, Version
from ascend_hil.simulation import describe_simulated_subjects
from ascend_hil.subjects.checkouts import checkout_commit
from ascend_hil.subjects.provenance import describe
from ascend_hil.text import count, one_line


@dataclass(frozen=True)
class Request:
    checkout: Checkout
    base: str
    folder: Path  # for the record
    areas: Sequence[str] = ()  # none means all
    bisect: bool = False


class Reviewer:
    def __init__(self, request: Request, runner: Runner) -> None:
        checkout = request.checkout
        self._request, self._runner, self._subject = request, runner, checkout.subject
        base, head, working = checkout.commit(request.base), checkout.commit("HEAD"), checkout.working_files()
        self._base = Version(base, checkout.files_at(base))
        self._head = Version(head, working, dirty=working != checkout.files_at(head))
        if f"{self._subject}/__init__.py" not in self._base.files:
            raise HilError(f"the commit {base[:9]} has no {self._subject} package", "Name a commit that has it.")
        self._others = [each for each in describe_simulated_subjects([]) if each.name != self._subject]
        self._results = Results(runner, self._others)

    def review(self) -> Run:
        """The record of the working tree, with the review's conclusion."""
        run_folder.prepare(self._request.folder)
        change, copy = Change(self._base.files, self._head.files), self._runner.copy(self._head)
        mapped = self._subject == MAPPED_SUBJECT
        choice = choose(change, load_map(), self._others) if mapped else choose_without_map(change, self._subject)
        statements = change.statements()
        tracer = Tracer(copy, {file for file, _ in statements})
        try:
            run, entries = self._compared(copy, choice) if choice.needed else (self._without_checks(copy), [])
        except NoImport as error:
            raise HilError(
                f"the base {self._base.commit[:9]} does not import here: {error.cause}",
                "Install what it needs, or name a later commit as the base.",
            ) from None
        unreached = _by_file(statements - tracer.reached())
        run.review = Review(self._subject, tuple(entries), unreached, tuple(_notes(run, choice, self._request.areas)))
        package = str(self._request.checkout.folder / self._subject)
        run.subjects = tuple(replace(it, location=package) if it.name == self._subject else it for it in run.subjects)
        return run

    def _compared(self, copy: Path, choice: Choice) -> tuple[Run, list[Entry]]:
        areas = " or ".join(self._request.areas) or "not cluster"
        selection = [*arguments_for(choice, self._runner.new_folder()), "-m", f"({areas}) and not hardware"]
        selection.append(f"--review-of={self._base.commit}")
        try:
            run = self._runner.run(copy, selection, self._seconds(choice), self._request.folder)
        except NoImport as error:
            self._runner.require_import(self._runner.copy(self._base))
            return self._without_checks(copy), [self._import_entry(error)]
        self._results.keep(self._head, run.checks)
        settings = Settings(node="sim", **{self._subject: self._request.checkout.folder})  # type: ignore[arg-type]
        for check in run.checks:
            check.reproduce = command_for(check.id, check.level, settings)
        defects = load_defects(root() / "suites")
        base = self._results.of(
            self._base, [check for check in run.checks if needs_base(check, defects, self._subject)]
        )
        entries = entries_of(base, run.checks, defects)
        if self._request.bisect:
            search = Search(self._request.checkout, self._runner, self._results, self._base, self._head)
            entries = search.with_first_bad(entries, {check.id: check for check in run.checks})
        errors = run.errors or ["it was cut short"] * (bool(run.checks) and not run.complete)
        stopped = [Entry(Effect.NOT_JUDGED, "the run did not end well", (), "", one_line(it), "") for it in errors]
        if not any(entry.effect.blocks for entry in entries):
            stopped += unjudged_parts(choice.by_part, run.checks)
        return run, [*stopped, *entries]

    def _seconds(self, choice: Choice) -> float:
        """Checks that share a launch have the same time in the map, which counts once."""
        areas, seconds = self._request.areas or AREAS, load_map().seconds
        chosen = (name for name in choice.likeliest if name.split("/")[1] in areas)
        return 0 if self._runner.level == "quick" else sum({seconds[name] for name in chosen})

    def _import_entry(self, error: NoImport) -> Entry:
        path = shlex.quote(str(self._request.checkout.folder))
        command = f"PYTHONPATH={path} ascend-hil sim {ONE_GENERATION} -- python -c 'import {self._subject}'"
        return Entry(Effect.BROKEN, f"{self._subject} does not import", (), "it imports", error.cause, command)

    def _without_checks(self, copy: Path) -> Run:
        now, reviewed = time.time(), describe(self._subject, [str(copy)])
        run = Run(run_folder.new_run_id(), __version__, checkout_commit(root()), now, (), self._runner.level, ended=now)
        subjects = tuple(filter(None, [reviewed, *self._others]))
        return replace(run, complete=True, subjects=subjects, review_of=self._base.commit)


def _by_file(lines: set[Line]) -> dict[str, tuple[int, ...]]:
    files = defaultdict(list)
    for file, line in sorted(lines):
        files[file].append(line)
    return {file: tuple(numbers) for file, numbers in files.items()}


def _notes(run: Run, choice: Choice, areas: Sequence[str]) -> Iterator[str]:
    if not choice.needed:
        yield "Nothing ran: no code or config that a check reads has changed."
        return
    judged = Counter(check.generation.upper() for check in run.checks if check.outcome in JUDGED)
    places = ", ".join(f"{count(number, 'check')} on a simulated {name}" for name, number in judged.most_common())
    narrowed = f", only in {', '.join(areas)}" if areas else ""
    yield f"Ran at level {run.level}{narrowed}: {places or 'no check'}."
    if judged and not choice.names_a_chip:
        yield f"The changed code names no chip, so {ONE_GENERATION.upper()} stands for all, except in identity and ipc."
    yield from (f"Ran more: {reason}." for reason in choice.reasons)
    lacking = [check.excuse.subject for check in run.checks if check.outcome is Outcome.NOT_COVERED and check.excuse]
    if lacking:
        yield f"Not covered: {count(len(lacking), 'check')}, for lack of {', '.join(sorted(set(map(str, lacking))))}."
