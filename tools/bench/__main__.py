"""`python -m tools.bench [NAME[:ROW ...] ...]`: run these benchmarks, or all of them."""

import ast
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from ascend_hil.errors import HilError
from ascend_hil.files import temporary_folder
from ascend_hil.paths import cache_dir, root
from ascend_hil.record.store import load_run
from ascend_hil.subjects.git import git
from tools.bench.timing import IMPORT, Cost, baseline, median, ratio, timed
from tools.copies import installed_files
from tools.faults.planted import load_faults
from tools.runs import ASCEND_HIL, PYTEST, SIMULATED

_FOUND = (*ASCEND_HIL, "sim", "a5", "--", *PYTEST)  # the node is probed, as a lab node is


class _Row(NamedTuple):
    command: Sequence[str]
    baseline: Sequence[str]
    limit: float  # the greatest ratio that we accept
    times: int


def _on_a_found_node(*selection: str, limit: float, times: int) -> _Row:
    return _Row((*_FOUND, "-m", "a5", *selection), (*SIMULATED, "-m", "a5", *selection), limit, times)


_ROWS = {
    "found-quick": _on_a_found_node("--level=quick", limit=2, times=3),
    "found-bucketed": _on_a_found_node("suites/transfer/test_bucketed.py", limit=2, times=3),
    "found-standard": _on_a_found_node(limit=3, times=1),
    "identity": _Row((*SIMULATED, "-m", "a5 and (identity or ipc)"), IMPORT, 2.5, 3),
    "quick": _Row((*SIMULATED, "-m", "a5", "--level=quick"), IMPORT, 3, 3),
    "make-quick": _Row(("make", "quick"), IMPORT, 15, 3),
    "make-sim-less-rollout": _Row(("make", "sim", "ARGS=-m 'not (job or models or rollout)'"), IMPORT, 55, 1),
    "make-sim": _Row(("make", "sim"), IMPORT, 110, 1),
    "make-test": _Row(("make", "test"), IMPORT, 30, 1),
}


# For review: the file, the function that gets a harmless line, and the greatest ratio that we accept.
_HARMLESS_CHANGES = {
    "script": ("examples/run.sh", "", 1),
    "device": ("verl/utils/device.py", "get_npu_versions", 4),
    "npu-patch": ("verl/models/transformers/npu_patch.py", "qwen3_next_rms_norm_forward_npu", 20),
    "fsdp-engine": ("verl/workers/engine/fsdp/transformer_impl.py", "optimizer_step", 20),
    "megatron-engine": ("verl/workers/engine/megatron/transformer_impl.py", "optimizer_step", 20),
}
# Wrong lines, by their ids in tools/faults/.
_FAULTS = ("norm-epsilon", "router-detached", "gradients-never-cleared", "engine-multiplies-by-temperature")
_LIMIT_FOR_A_FAULT = 12
_TOO_LONG_TO_REPEAT = 600  # seconds


def main(*names: str) -> int:
    benchmarks: dict[str, Callable[..., None]] = {
        each.__name__: each for each in (guard, job, races, recipe, review, suites)
    }
    if unknown := {name.partition(":")[0] for name in names} - benchmarks.keys():
        sys.exit(f"There is no benchmark {', '.join(unknown)}. Choose from {', '.join(benchmarks)}.")
    status = 0
    for name in names or benchmarks:
        print(f"\n{name}", flush=True)
        benchmark, *rows = name.split(":")
        try:
            timed(*IMPORT)  # warms the page cache
            benchmarks[benchmark](*rows)
        except HilError as error:
            print(f"The benchmark {name} failed: {error}", file=sys.stderr, flush=True)
            status = 1
    return status


def suites(*names: str) -> None:
    """Whole runs, each beside its baseline."""
    for name in _chosen_rows(names, list(_ROWS)):
        row = _ROWS[name]
        runs, baselines, differing = [], [], set()
        if row.baseline == IMPORT:
            baselines.append(baseline())
        for _ in range(row.times):
            runs.append(timed(*row.command))
            if row.baseline == IMPORT:
                baselines.append(baseline() if row.times == 1 else timed(*IMPORT))
            else:
                outcomes = _latest_outcomes()
                baselines.append(timed(*row.baseline))
                differing |= {check for check, _ in outcomes.items() ^ _latest_outcomes().items()}
        run, base = median(runs), median(baselines)
        wall, cpu = ratio(run.seconds, base.seconds), ratio(run.cpu_seconds, base.cpu_seconds)
        gigabytes = max(each.gigabytes for each in runs)
        print(f"{name}: {wall} (at most {row.limit:g}); CPU {cpu}; {gigabytes:.1f} GB", flush=True)
        if differing:
            raise HilError(f"these checks end differently in the baseline: {sorted(differing)}", "Find out why.")


def job() -> None:
    """The cost of a whole job, and what two areas add to `make sim`. Each is a difference, as a run imports once."""
    base = baseline()
    one_job = (*SIMULATED, "suites/job/test_jobs.py", "-k", "a5-grpo")
    seconds = (timed(*one_job, "--repeat=3").cpu_seconds - timed(*one_job).cpu_seconds) / 2
    print(f"a job on one rank, with its audit: {ratio(seconds, base.cpu_seconds)} in CPU time (at most 3)", flush=True)
    without = timed(*SIMULATED, "-n2", "-m", "identity")
    for area, limit in {"job": 20, "models": 8}.items():
        cost = timed(*SIMULATED, "-n2", "-m", f"{area} or identity")
        wall = ratio(cost.seconds - without.seconds, base.seconds)
        cpu = ratio(cost.cpu_seconds - without.cpu_seconds, base.cpu_seconds)
        print(f"area {area}, on three generations: {wall} (at most {limit}); {cpu} in CPU time", flush=True)


def races(*selection: str) -> None:
    """The cost of the race checker. The rows are pytest's arguments, by default for simulated A5."""
    with ProcessPoolExecutor(2) as pool:  # side by side, so that both meet the same load
        on, off = pool.map(_seconds_with_checker, (1, 0), [selection or ("-m", "a5")] * 2)
    print(f"with the checker and without: {on:.0f} s / {off:.0f} s = {on / off:.2f} in CPU time (at most 1.25)")


def recipe() -> None:
    """The CPU time of `ascend-hil recipe` for a correct SFT job. That has no rollout, whose cost would be vLLM's."""
    overrides = ["engine.strategy=fsdp2", "engine.offload_policy=True", "model.use_remove_padding=False"]
    for name, options, limit in (("--static", ["--static"], 2), ("a run", [], 12)):
        runs, baselines = [], []
        for _ in range(3):
            runs.append(_ascend_hil("recipe", "--node=sim", "--like=27B", *options, *overrides))
            baselines.append(baseline())
        print(f"{name}: {ratio(median(runs).cpu_seconds, median(baselines).cpu_seconds)} (at most {limit})", flush=True)


def review(*names: str) -> None:
    """The time of `ascend-hil review` for one-line changes to the installed verl."""
    with temporary_folder("ascend-hil-bench-") as checkout:
        _commit_installed_verl(checkout)
        narrowed = [f"{name}-standard" for name, (_, function, _) in _HARMLESS_CHANGES.items() if function]
        for name in _chosen_rows(names, [*_FAULTS, *narrowed, *_HARMLESS_CHANGES]):
            file, text, limit = _review_row(name.removesuffix("-standard"), checkout)
            original = file.read_text()
            file.write_text(text)
            for results in cache_dir("reviews").glob("*.json"):  # so that the base is new
                results.unlink()
            command = ("review", "HEAD", f"--verl={checkout}", *(["--level=standard"] if name in narrowed else []))
            for state in ("new", "known"):
                seconds = _ascend_hil(*command, status=1 if name in _FAULTS else 0).seconds
                print(f"{name}, on a {state} base: {ratio(seconds, baseline().seconds)} (at most {limit})", flush=True)
                if seconds > _TOO_LONG_TO_REPEAT:
                    break
            file.write_text(original)


def guard() -> None:
    """In a process of its own, because it imports torch."""
    if subprocess.call([sys.executable, "-m", "tools.bench.guard"]):
        raise HilError("tools.bench.guard ended with an error", "Read its output above.")


def _chosen_rows(names: Sequence[str], rows: Sequence[str]) -> Sequence[str]:
    if unknown := sorted(set(names) - set(rows)):
        raise HilError(f"there is no row {', '.join(unknown)}", f"Choose from {', '.join(rows)}.")
    return names or rows


def _latest_outcomes() -> dict[str, object]:
    return {check.id: (check.outcome, check.defect) for check in load_run(root() / "reports" / "latest").checks}


def _seconds_with_checker(checker: int, selection: Sequence[str]) -> float:
    results = root() / "build" / f"races-{checker}"
    shutil.rmtree(results, ignore_errors=True)
    return timed("env", f"ASCEND_HIL_SIM_RACES={checker}", *SIMULATED, f"--run-dir={results}", *selection).cpu_seconds


def _ascend_hil(command: str, *arguments: str, status: int = 0) -> Cost:
    with temporary_folder("ascend-hil-bench-") as folder:
        return timed(*ASCEND_HIL, command, f"--run-dir={folder}", *arguments, status=status)


def _commit_installed_verl(folder: Path) -> None:
    for name, content in {**installed_files(), "examples/run.sh": b""}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    author = ("-c", "user.name=bench", "-c", "user.email=bench@example.invalid")
    for arguments in (["init"], ["add", "."], ["commit", "--message=base"]):
        git(folder, *author, *arguments).check_returncode()


def _with_harmless_line(text: str, function: str) -> str:
    if not function:
        return "echo changed\n"
    functions = (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef))
    last = next(node for node in functions if node.name == function).body[-1]
    lines = text.splitlines(keepends=True)
    lines.insert(last.lineno - 1, f"{' ' * last.col_offset}_ = 0\n")
    return "".join(lines)


def _review_row(name: str, checkout: Path) -> tuple[Path, str, int]:
    """The file, its changed text, and the limit."""
    if name in _HARMLESS_CHANGES:
        file, function, limit = _HARMLESS_CHANGES[name]
        return checkout / file, _with_harmless_line((checkout / file).read_text(), function), limit
    [fault] = (each for each in load_faults() if each.id == name)
    return checkout / fault.file, fault.broken_text(), _LIMIT_FOR_A_FAULT


if __name__ == "__main__":
    raise SystemExit(main(*sys.argv[1:]))
