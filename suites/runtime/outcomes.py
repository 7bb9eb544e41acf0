"""Many cases share one launch, because a launch on hardware pays for its imports. Each keeps its own outcome."""

import inspect
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any


@dataclass(frozen=True)
class Outcome:
    returned: Any = None
    error: str | None = None  # "Kind: message"
    trace: str = ""
    declined: bool = False  # the runtime said no; a mistake in the call or a missing piece does not count

    @property
    def value(self) -> Any:
        assert self.error is None, f"{self.error}\n{self.trace}"
        return self.returned

    @property
    def refusal(self) -> str:
        assert self.error is not None, f"the call was expected to raise, and returned {self.returned!r}"
        return self.error

    def __str__(self) -> str:
        return self.error.splitlines()[0] if self.error else "accepted"


def attempt(case: Callable[..., Any], *args: Any) -> Outcome:
    try:
        return Outcome(case(*args))
    except Exception as error:
        declined = isinstance(error, RuntimeError) and not isinstance(error, NotImplementedError)
        return Outcome(None, f"{type(error).__name__}: {error}", traceback.format_exc(), declined)


def attempt_each(module: ModuleType) -> dict[str, Outcome]:
    """Every public function of the module, in the order written."""
    return {
        name: attempt(case)
        for name, case in list(vars(module).items())
        if inspect.isfunction(case) and case.__module__ == module.__name__ and not name.startswith("_")
    }
