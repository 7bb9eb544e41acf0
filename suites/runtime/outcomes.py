"""What became of one case, in a launch that serves many."""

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
    r"|this chip has no|failed to find function"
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


def attempt(case: Callable[..., Any], *args: Any) -> Outcome:
    try:
        return Outcome(case(*args))
    except Exception as error:
        declined = type(error) is RuntimeError and _UNSUPPORTED.search(str(error)) is not None
        raised = Raised.of(error)
        return Outcome(None, str(raised), raised.traceback, declined, raised)


def cases_in(module: ModuleType) -> dict[str, Callable[[], Any]]:
    """Every public function of the module, in the order written."""
    return {
        name: case
        for name, case in vars(module).items()
        if inspect.isfunction(case) and case.__module__ == module.__name__ and not name.startswith("_")
    }
