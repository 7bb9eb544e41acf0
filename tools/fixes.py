"""`python -m tools.fixes [ID ...] [-- PYTEST ARGUMENTS]`: apply fixes to a copy of verl, and check it on simulated A5.

Without an id it applies all fixes together, and runs level `standard` and the defects' own checks. With ids it runs
only their own checks. It fails if a check fails, or if a fixed defect still shows in a check or in its reproducer.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence

import pytest

from ascend_hil.defects import KnownDefect, load_defects, matches_id
from ascend_hil.defects.fixes import fixed_texts
from ascend_hil.errors import HilError
from ascend_hil.files import temporary_folder
from ascend_hil.paths import root
from ascend_hil.plugin.state import PLANNED
from ascend_hil.record.model import FAILURES, LEVELS, Check, Outcome
from ascend_hil.subjects.provenance import describe_subjects
from tools.copies import copy_with, installed_file
from tools.reproducers import ReproducerOutcome, reproduce
from tools.runs import run_checks, with_path

_RUN_FOLDER = root() / "build" / "fixes"  # not under reports/, where it could pass for a run of the installed verl


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.fixes", description=__doc__)
    parser.add_argument("ids", nargs="*", metavar="ID", help="defects (default: all that have a fix)")
    parser.add_argument("--level", choices=LEVELS, help="also run this level (default: standard, or none with an ID)")
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    args, more = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]
    try:
        problems = _try(_chosen(args.ids), args.level or (None if args.ids else "standard"), more)
    except HilError as error:
        print(error, file=sys.stderr)
        return 2
    print("\n".join(problems) or "Every fix holds, on the simulated device.")
    return 1 if problems else 0


def needs_a_fix(defect: KnownDefect) -> bool:
    return defect.open and defect.severity == "silent" and defect.id.startswith("verl-")


def texts_with_fixes(defects: Iterable[KnownDefect]) -> dict[str, str]:
    return fixed_texts([each.fix for each in defects if each.fix], lambda file: installed_file(file).read_text())


def complaints(checks: Sequence[Check], fixed: Sequence[KnownDefect]) -> Iterator[str]:
    """No check may show a defect that is `fixed`, and at least one of its checks must pass."""
    for check in checks:
        if check.outcome in FAILURES:
            yield f"{check.id}: {check.outcome}: {check.message.partition(chr(10))[0]}"
    for defect in fixed:
        own = [check for check in checks if defect.shows_in(check.id)]
        if showing := [check.id for check in own if check.defect == defect.id]:
            yield f"{defect.id} still shows in {showing[0]}" + ("" if defect.fix else ", and has no fix")
        elif not any(check.outcome is Outcome.PASSED for check in own):
            yield f"{defect.id} is not proved fixed: " + (f"{own[0].id} is {own[0].outcome}" if own else "no check ran")


def _chosen(ids: Sequence[str]) -> list[KnownDefect]:
    defects, subjects = load_defects(root() / "suites"), describe_subjects([])
    if unknown := sorted(set(ids) - {defect.id for defect in defects if defect.fix}):
        raise HilError(f"no defect with a fix has the id {unknown[0]}", "Take one from `ascend-hil defects`.")
    named = [each for each in defects if (each.id in ids if ids else each.fix or needs_a_fix(each))]
    if absent := [each.id for each in named if each.present_where_installed(subjects) is False]:
        print(f"Left out, as this stack does not have them: {', '.join(absent)}", flush=True)
    if len(absent) == len(named):
        raise HilError("this stack has none of these defects", "Choose another with STACK=.")
    return [each for each in named if each.id not in absent]


def _try(defects: Sequence[KnownDefect], level: str | None, more: Sequence[str]) -> list[str]:
    fixed = [defect for defect in defects if defect.fix]
    with temporary_folder("ascend-hil-fixes-") as copy:
        copy_with(texts_with_fixes(fixed), copy)
        done = run_checks([*_selection(defects, level), *more], [copy], folder=_RUN_FOLDER, show_output=True)
        if done.status > 1 or not done.run:
            raise HilError(f"pytest ended with status {done.status}, and did not judge the fixes", "Read its output.")
        scripts = list(reproduce(fixed, with_path([copy]), root() / "suites"))
    checks = ", ".join(f"{n} {name}" for name, n in Counter(each.outcome for each in done.run.checks).items())
    reproducers = "; ".join(f"{name}: {n}" for name, n in Counter(each.outcome for each in scripts).items())
    print(f"Fixes applied: {len(fixed)}. Checks: {checks}. Reproducers: {reproducers}.")
    failing = [each for each in scripts if each.outcome in (ReproducerOutcome.SHOWS, ReproducerOutcome.CRASHES)]
    return [*done.run.errors, *complaints(done.run.checks, defects), *(f"the reproducer of {it}" for it in failing)]


def _selection(defects: Iterable[KnownDefect], level: str | None) -> list[str]:
    """pytest loads this module as a plugin. Its hooks keep only the defects' own checks, and those up to `level`."""
    checks = sorted({glob for defect in defects for glob in defect.checks})
    levels = LEVELS[: LEVELS.index(level) + 1] if level else ()
    kept = [*(f"--keep-check={glob}" for glob in checks), *(f"--keep-level={each}" for each in levels)]
    return ["-p", "tools.fixes", "-m", "a5", f"--level={LEVELS[-1]}", *kept]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--keep-check", action="append", default=[])
    parser.addoption("--keep-level", action="append", default=[])


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> Generator[None]:
    yield
    globs, levels = tuple(config.option.keep_check), config.option.keep_level
    checks = {item: item.stash[PLANNED] for item in items if PLANNED in item.stash}
    kept = {item for item, check in checks.items() if check.level in levels or matches_id(globs, check.id)}
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


if __name__ == "__main__":
    raise SystemExit(main())
