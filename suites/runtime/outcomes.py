"""Many cases share one launch, because a launch on hardware pays for its imports. Each keeps its own outcome."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from ascend_hil.evidence import Measure
from ascend_hil.ranks.failures import Raised, RankError
from ascend_hil.record.model import Fault

# The vendor raises RuntimeError for everything, so only its text tells a refusal from a device fault or a time-out.
_UNSUPPORTED = re.compile(
    r"unsupported|not (been )?support|not implemented for|can't be cast"
    r"|this chip has no|has no IPC|failed to find function"
    r"|\bERR\d\d007\b"  # torch_npu: feature not supported
    r"|\b207000\b"  # ACL_ERROR_RT_FEATURE_NOT_SUPPORT
    r"|error code is [15]\b",  # HCCL_E_PARA and HCCL_E_NOT_SUPPORT
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Outcome:
    returned: Any = None
    error: str | None = None  # "Kind: message"
    trace: str = ""
    declined: bool = False  # the runtime said that it does not support the call; no other error counts
    not_judged: Raised | None = None  # an error of the harness or the environment, which says nothing of the runtime

    def require_judged(self) -> None:
        if self.not_judged:
            raise RankError(str(self.not_judged), self.trace, self.not_judged)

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


def attempt(case: Callable[..., Any], *args: Any) -> Outcome:
    try:
        return Outcome(case(*args))
    except Exception as error:
        declined = type(error) is RuntimeError and _UNSUPPORTED.search(str(error)) is not None
        raised = Raised.of(error)
        return Outcome(None, str(raised), raised.traceback, declined, None if raised.fault is Fault.SUBJECT else raised)


def attempt_each(module: ModuleType) -> dict[str, Outcome]:
    """Every public function of the module, in the order written."""
    return {
        name: attempt(case)
        for name, case in list(vars(module).items())
        if inspect.isfunction(case) and case.__module__ == module.__name__ and not name.startswith("_")
    }
