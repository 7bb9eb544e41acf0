"""Many cases share one launch, because a launch on hardware pays for its imports. No case may spoil another.

torch_npu raises an asynchronous error once, and then drops all later work without a word. So the device is tried
after each case, and if it no longer computes, the cases that are left get a new launch.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ascend_hil.ranks.failures import Raised
from ascend_hil.ranks.program import Rank
from ascend_hil.record.model import Fault

from .outcomes import Outcome, attempt

if TYPE_CHECKING:  # ranks import this module too
    from ascend_hil.lab.launcher import Ranks

MOST_LAUNCHES = 5


@dataclass(frozen=True)
class Batch:
    """One rank's part in one launch. Both fields go by the cases' names."""

    outcomes: dict[Any, Outcome]
    left: list[Any]


def outcomes_of(ranks: "Ranks", program: Callable[..., Any], *args: Any, count: int = 1) -> list[dict[Any, Outcome]]:
    """Each rank's outcome of every case. `program(rank, start, *args)` returns what `attempt_from` gives it."""
    found: list[dict[Any, Outcome]] = [{} for _ in range(count)]
    for _ in range(MOST_LAUNCHES):
        batches: list[Batch] = ranks.run(program, len(found[0]), *args, count=count, shared=True)
        for outcomes, batch in zip(found, batches, strict=True):
            outcomes.update(batch.outcomes)
        if not batches[0].left:
            return found
    reason = Raised("NotRun", f"{MOST_LAUNCHES} earlier cases each left a device unusable", fault=Fault.ENVIRONMENT)
    return [outcomes | dict.fromkeys(batches[0].left, Outcome(error=str(reason), raised=reason)) for outcomes in found]


def attempt_from(rank: Rank, start: int, cases: Mapping[Any, Callable[[], Any]]) -> Batch:
    """From the case numbered `start`, up to the first after which some rank's device does not compute."""
    names, outcomes = list(cases), {}
    _require_a_working_device(0)
    for number, name in enumerate(names[start:], start + 1):
        outcome, trial = attempt(cases[name]), attempt(_require_a_working_device, number)
        outcomes[name] = trial if trial.error and not outcome.error else outcome  # its own error may come this late
        if not _all_agree(rank, f"works-after-{number}", trial.error is None):
            return Batch(outcomes, names[number:])
    return Batch(outcomes, [])


def _require_a_working_device(number: int) -> None:
    """A kernel and a copy, with a value that no earlier trial has left in memory."""
    import torch

    torch.npu.synchronize()
    found = (torch.tensor([number], device="npu") + 1).clone().item()
    if found != number + 1:
        raise RuntimeError(f"the device has stopped computing: {number} + 1 gives {found}")


def _all_agree(rank: Rank, question: str, answer: bool) -> bool:
    if rank.count == 1:
        return answer
    rank.post(f"{question}-{rank.index}", answer)
    return all(rank.wait(f"{question}-{index}") for index in range(rank.count))
