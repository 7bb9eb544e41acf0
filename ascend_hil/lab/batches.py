"""Many cases share one launch, because a launch on hardware pays for its imports. No case may spoil another.

torch_npu raises an asynchronous error once, and then drops all later work without a word. So the device is tried
after each case, and if it no longer computes, the cases that are left get a new launch.
"""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ascend_hil.evidence import Measure
from ascend_hil.ranks.failures import Raised, RankError
from ascend_hil.ranks.program import Rank
from ascend_hil.record.model import Fault

# The vendor raises RuntimeError for everything, so only its text tells a refusal from a device fault or a time-out.
_UNSUPPORTED = re.compile(
    r"unsupported|not (been )?support|not implemented for|can't be cast"
    r"|this chip has no|failed to find function"
    r"|\bERR\d\d007\b"  # torch_npu: feature not supported
    r"|\b207000\b"  # ACL_ERROR_RT_FEATURE_NOT_SUPPORT
    r"|error code is [15]\b",  # HCCL_E_PARA and HCCL_E_NOT_SUPPORT
    re.IGNORECASE,
)


@dataclass(frozen=True)
class CallResult:
    returned: Any = None
    error: str | None = None  # "Kind: message"
    trace: str = ""
    declined: bool = False  # the runtime said that it does not support the call; no other error counts
    raised: Raised | None = None

    def require_judged(self) -> None:
        """An error of the harness or the environment says nothing of the runtime."""
        if self.raised and self.raised.fault is not Fault.SUBJECT:
            raise RankError(str(self.raised), self.trace, self.raised)

    @property
    def value(self) -> Any:
        self.require_judged()
        if self.error is not None:
            raise AssertionError(f"{self.error}\n{self.trace}")
        return self.returned

    @property
    def refusal(self) -> str:
        self.require_judged()
        if self.error is None:
            raise AssertionError(f"the call was expected to raise, and returned {self.returned!r}")
        return self.error

    def require_refusal(self, measure: Measure, call: str, words: str) -> None:
        """The call must raise. Only our model says in which words."""
        __tracebackhide__ = True
        measure.as_simulated(f"the error of {call}", self.refusal, words, agrees=words in self.refusal)

    def is_refused_as_simulated(self, measure: Measure, call: str, words: str) -> bool:
        """Only our model says that the call raises. Where it does not, the check must hold it to the right result."""
        __tracebackhide__ = True
        self.require_judged()
        measure.as_simulated(call, self.error or "accepted", words, agrees=words in (self.error or ""))
        return self.error is not None

    def __str__(self) -> str:
        return self.error.splitlines()[0] if self.error else "accepted"


def attempt(case: Callable[..., Any], *args: Any) -> CallResult:
    try:
        return CallResult(case(*args))
    except Exception as error:
        declined = type(error) is RuntimeError and _UNSUPPORTED.search(str(error)) is not None
        raised = Raised.of(error)
        return CallResult(None, str(raised), raised.traceback, declined, raised)


def cases_in(module: ModuleType) -> dict[str, Callable[[], Any]]:
    """Every public function of the module, in the order written."""
    return {
        name: case
        for name, case in vars(module).items()
        if inspect.isfunction(case) and case.__module__ == module.__name__ and not name.startswith("_")
    }


if TYPE_CHECKING:  # ranks import this module too
    from ascend_hil.lab.launcher import Ranks

MOST_LAUNCHES = 5


@dataclass(frozen=True)
class BatchResult:
    """One rank's part in one launch. Both fields go by the cases' names."""

    outcomes: dict[Any, CallResult]
    left: list[Any]


def outcomes_of(ranks: "Ranks", program: Callable[..., Any], *args: Any, count: int = 1) -> list[dict[Any, CallResult]]:
    """Each rank's outcome of every case. `program(rank, start, *args)` returns what `attempt_from` gives it."""
    found: list[dict[Any, CallResult]] = [{} for _ in range(count)]
    for _ in range(MOST_LAUNCHES):
        batches: list[BatchResult] = ranks.run(program, len(found[0]), *args, count=count, shared=True)
        for outcomes, batch in zip(found, batches, strict=True):
            outcomes.update(batch.outcomes)
        if not batches[0].left:
            return found
    reason = Raised("NotRun", f"{MOST_LAUNCHES} earlier cases each left a device unusable", fault=Fault.ENVIRONMENT)
    return [
        outcomes | dict.fromkeys(batches[0].left, CallResult(error=str(reason), raised=reason)) for outcomes in found
    ]


def attempt_from(rank: Rank, start: int, cases: Mapping[Any, Callable[[], Any]]) -> BatchResult:
    """From the case numbered `start`, up to the first after which some rank's device does not compute."""
    names, outcomes = list(cases), {}
    _require_a_working_device(0)
    for number, name in enumerate(names[start:], start + 1):
        outcome, trial = attempt(cases[name]), attempt(_require_a_working_device, number)
        outcomes[name] = trial if trial.error and not outcome.error else outcome  # its own error may come this late
        if not _all_agree(rank, f"works-after-{number}", trial.error is None):
            return BatchResult(outcomes, names[number:])
    return BatchResult(outcomes, [])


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
