"""`python -m tools.reach [PATH ...]`: trace the checks of these files or folders, and rewrite their part of the map.

`ascend-hil review` chooses checks from that map. Without arguments it traces those that have changed, or all of them
if the subjects have. The map is saved after each area, so a trace that is interrupted goes on from there.
"""

import ast
import itertools
import sys
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.files import temporary_folder, write_whole
from ascend_hil.gate.must_pass import OUR_LIST, load_must_pass
from ascend_hil.record.model import JUDGED, name_of
from ascend_hil.review.change import Files
from ascend_hil.review.choice import Choice, identity_of
from ascend_hil.review.outline import outline_of
from ascend_hil.review.plugin import choice_arguments, tracing_arguments
from ascend_hil.review.reach_map import (
    Checks,
    FileReach,
    ReachMap,
    digests_of_test_files,
    edited_test_files,
    format_map,
    load_map,
    map_file,
)
from ascend_hil.review.tracing import Traced, Tracer, traces_of
from ascend_hil.simulation import describe_simulated_subjects
from tools.copies import copy_packages, installed_files
from tools.runs import run_checks

_PARTS_OF_A_JOB = {
    "the trainer": "verl/trainer/ppo/",
    "the agent loop": "verl/experimental/agent_loop/",
    "the reward managers": "verl/experimental/reward_loop/",
    "the vLLM server": "verl/workers/rollout/vllm_rollout/",
}


def main(*paths: str) -> None:
    files, digests = installed_files(), digests_of_test_files()
    identity = identity_of(files, describe_simulated_subjects([]))
    reach = load_map() if load_map().subjects == identity else ReachMap(identity)
    if paths and reach is not load_map():
        raise HilError("the map is of other subjects than the installed ones", "Run `make reach` without ARGS.")
    reach = _without(reach, reach.suites.keys() - digests.keys())
    wanted = [file for path in paths for file in _test_files_in(path)] or edited_test_files(reach.suites)
    for area, group in itertools.groupby(sorted(wanted), key=lambda file: file.split("/")[1]):
        own, started = list(group), time.monotonic()
        with temporary_folder("ascend-hil-reach-") as folder:
            # An empty choice selects the generations that a review runs.
            traces = trace(list(files), [*choice_arguments(Choice(), folder), "--level=full", *own])
        reach = with_traces(_without(reach, own), traces, files)
        reach.suites = dict(sorted((reach.suites | {file: digests[file] for file in own}).items()))
        write_whole(map_file(), format_map(reach))
        print(f"{area}: traced {len(traces)} checks in {time.monotonic() - started:.0f} s", flush=True)
    print(f"{map_file()}: {len(edited_test_files(reach.suites))} files of checks are left to trace")
    _print_share_of_standard(reach)


def trace(files: Sequence[str], selection: Sequence[str]) -> list[Traced]:
    """The lines of these files that each judged check ran. Any other check may have stopped early."""
    with temporary_folder("ascend-hil-trace-") as copy:
        copy_packages(files, copy)
        tracer = Tracer(copy, files)
        done = run_checks([*tracing_arguments(tracer), "-n0", "--deadline-scale=3", *selection], [copy])
        if done.status or not done.run:
            raise HilError("the checks fail with nothing changed", f"Fix that first:\n{done.output}")
        return [each for each in traces_of(done.run.checks, tracer) if each.check.outcome in JUDGED]


def with_traces(reach: ReachMap, traces: Sequence[Traced], files: Files) -> ReachMap:
    """Turns the lines that each check ran into functions. It keeps what `reach` has on the other checks."""
    seconds = {name_of(each.check.id): round(each.check.duration, 1) for each in traces}
    ran: dict[str, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
    for each in traces:
        name = name_of(each.check.id)
        for file, line in each.lines:
            ran[file][line].add(name)
    merged = {
        file: _file_reach(file, files[file], ran[file], reach.files.get(file, FileReach()), frozenset(seconds))
        for file in {*ran, *reach.files}
    }
    return ReachMap(reach.subjects, reach.seconds | seconds, merged, reach.suites)


def _without(reach: ReachMap, test_files: Collection[str]) -> ReachMap:
    """The map without the checks of these files, which may have been renamed or deleted since."""
    seconds = {name: value for name, value in reach.seconds.items() if name.partition("::")[0] not in test_files}
    kept = frozenset(seconds)
    files = {
        file: FileReach(
            it.importers & kept, it.loaders & kept, it.digests, {k: c & kept for k, c in it.callers.items()}
        )
        for file, it in reach.files.items()
    }
    return ReachMap(reach.subjects, seconds, files, {f: d for f, d in reach.suites.items() if f not in test_files})


def _file_reach(file: str, source: bytes, ran: dict[int, set[str]], old: FileReach, traced: Checks) -> FileReach:
    def checks(lines: Iterable[int], before: Checks) -> Checks:
        return (before - traced).union(*(ran.get(line, ()) for line in lines))

    if not file.endswith(".py"):
        return FileReach(importers=checks(ran, old.importers))
    outline = outline_of(file, source)
    callers = {
        key: checks((line for span in part.lines for line in span), old.callers.get(key, frozenset()))
        for key, part in outline.items()
    }
    return FileReach(
        importers=checks(ran, old.importers),  # any line: one process answers all mocked cases, and imports once
        loaders=checks([_end_of_imports(source)], old.loaders).union(*callers.values()),
        digests={key: part.digest for key, part in outline.items()},
        callers={key: some for key, some in callers.items() if some},
    )


def _end_of_imports(source: bytes) -> int:
    """The line of the first definition. A file without one counts as loaded once its import starts, at line 0."""
    definitions = (each for each in ast.parse(source).body if isinstance(each, ast.FunctionDef | ast.ClassDef))
    return next((each.lineno for each in definitions), 0)


def _test_files_in(path: str) -> list[str]:
    found = [file for file in digests_of_test_files() if Path(file).is_relative_to(path)]
    if not found:
        raise HilError(f"{path} holds no file of checks", "Name whole files or folders, such as suites/fsdp.")
    return found


def _print_share_of_standard(reach: ReachMap) -> None:
    standard = {name_of(entry.id) for entry in load_must_pass(OUR_LIST) if entry.level != "full"}
    print("Of the functions that whole jobs run, level standard reaches:")
    parts: dict[str, str | tuple[str, ...]] = {**_PARTS_OF_A_JOB, "all": tuple(_PARTS_OF_A_JOB.values())}
    for part, folders in parts.items():
        callers = [each for file, it in reach.files.items() if file.startswith(folders) for each in it.callers.values()]
        of_jobs = [checks for checks in callers if any(check.startswith("suites/job/") for check in checks)]
        reached = sum(not standard.isdisjoint(checks) for checks in of_jobs)
        print(f"  {part}: {reached} of {len(of_jobs)} ({reached / max(len(of_jobs), 1):.0%})")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except HilError as error:
        raise SystemExit(str(error)) from None
