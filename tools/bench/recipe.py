"""The CPU time of `ascend-hil recipe` for a sound FSDP job, as multiples of `python -c "import verl"`."""

import statistics
import tempfile

from tools.bench.suites import ASCEND_HIL, baseline, timed

# An SFT job has no rollout, whose cost is vLLM's.
JOB = ["engine.strategy=fsdp2", "engine.offload_policy=True", "model.use_remove_padding=False"]
RUNS = {"--static": (["--static"], 2), "a run": ([], 12)}  # each with the greatest ratio that we accept
_TIMES = 3


def _seconds(arguments: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [*ASCEND_HIL, "recipe", "--node=sim", "--like=27B", f"--run-dir={folder}"]
        return timed(*command, *arguments, *JOB).cpu_seconds


def main() -> None:
    baseline()  # warms the page cache
    for name, (arguments, limit) in RUNS.items():
        pairs = [(_seconds(arguments), baseline().cpu_seconds) for _ in range(_TIMES)]
        seconds, base = map(statistics.median, zip(*pairs, strict=True))
        print(f"{name}: {seconds:.1f} s / {base:.1f} s = {seconds / base:.1f} (at most {limit})", flush=True)


if __name__ == "__main__":
    main()
