"""How much of what whole jobs can run is reached by level standard."""

from collections.abc import Iterator

from ascend_hil.gate.must_pass import load_must_pass
from ascend_hil.record.model import name_of
from ascend_hil.review.reach.map import ReachMap
from tools.must_pass import LIST

PARTS = {
    "the trainer": ("verl/trainer/ppo/",),
    "the agent loop": ("verl/experimental/agent_loop/",),
    "the reward managers": ("verl/experimental/reward_loop/",),
    "the vLLM server": ("verl/workers/rollout/vllm_rollout/",),
}


def shares(reach: ReachMap) -> dict[str, tuple[int, int]]:
    """For each part and for all: of the functions that some check of `job` runs, those that `standard` does too."""
    standard = {name_of(entry.id) for entry in load_must_pass(LIST) if entry.level != "full"}
    found = {}
    for part, folders in (PARTS | {"all": tuple(folder for each in PARTS.values() for folder in each)}).items():
        callers = [each for file, it in reach.files.items() if file.startswith(folders) for each in it.callers.values()]
        of_jobs = [each for each in callers if any(check.startswith("suites/job/") for check in each)]
        found[part] = sum(not standard.isdisjoint(each) for each in of_jobs), len(of_jobs)
    return found


def lines_for(reach: ReachMap) -> Iterator[str]:
    yield "Of the functions that whole jobs run, level standard reaches:"
    for part, (reached, count) in shares(reach).items():
        yield f"  {part}: {reached} of {count} ({reached / max(count, 1):.0%})"
