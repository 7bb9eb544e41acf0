"""The ways in which a rank ends badly."""

import time
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from ascend_hil.errors import HilError
from ascend_hil.ranks.blame import fault_of, moved_name, origin_of
from ascend_hil.ranks.races import Race
from ascend_hil.record.model import Fault

_KNOWN_RELEASE = "Use a release that this suite knows, or update the suite."


@dataclass(frozen=True)
class Raised:
    """An exception as plain data: its class may not be importable where it is read."""

    kind: str
    message: str
    traceback: str = ""
    cause: "Raised | None" = None
    when: float = 0.0
    hil_error: HilError | None = None
    fault: Fault = Fault.SUBJECT
    origin: str = ""
    moved: str | None = None  # the name that a subject no longer has

    @classmethod
    def of(cls, error: BaseException) -> Self:
        cause = error.__cause__
        return cls(
            kind=type(error).__name__,
            message=str(error),
            traceback="".join(traceback.format_exception(error)),
            cause=None if cause is None else cls(type(cause).__name__, str(cause)),
            when=time.time(),
            hil_error=error if isinstance(error, HilError) else None,
            fault=error.fault if isinstance(error, RankFailure) else fault_of(error),
            origin=origin_of(error),
            moved=moved_name(error),
        )

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


class RankFailure(Exception):
    """`details` holds tracebacks or stacks, the earliest first."""

    fault = Fault.SUBJECT
    shared: str | None = None  # as in HilError

    def __init__(self, message: str, details: str = "") -> None:
        super().__init__(message)
        self.details = details


class RankError(RankFailure):
    """A rank raised. The message is that of the earliest exception, and `output` is what that rank printed."""

    def __init__(self, message: str, details: str, raised: Raised, output: str = "") -> None:
        super().__init__(f"{message}. That API has moved. {_KNOWN_RELEASE}" if raised.moved else message, details)
        self.raised, self.output = raised, output
        self.fault, self.shared = raised.fault, raised.moved


class Raced(RankFailure):
    """The ranks answered, but two accesses to the same memory were not ordered."""

    def __init__(self, races: Sequence[Race]) -> None:
        self.first = next((race for race in races if race.fault is Fault.SUBJECT), races[0])
        super().__init__(self.first.summary, "\n\n".join(race.report for race in races))
        self.fault = self.first.fault


class RankCrashed(RankFailure):
    """A rank died without an answer."""

    signal: int | None = None


class RankTimedOut(RankFailure):
    """The deadline passed."""


class HelperDied(RankCrashed):
    """A server or supervisor of the harness died."""

    fault = Fault.ENVIRONMENT


class HelperTimedOut(RankTimedOut):
    """A server or supervisor of the harness gave no answer."""

    fault = Fault.ENVIRONMENT


class NodeLost(RankCrashed):
    """Ray lost a node of the cluster, with its ranks."""

    fault = Fault.ENVIRONMENT


class Unstoppable(HilError):
    def __init__(self, pids: list[int]) -> None:
        super().__init__(f"processes {pids} outlived SIGKILL", "The driver holds them; reset the device.")


class ImportFailed(HilError):
    """A subject does not import, or its API has moved: one error, however many checks need it."""

    def __init__(self, what: str, raised: Raised) -> None:
        origin = str(raised.cause or raised).strip().splitlines()[0]
        super().__init__(
            f"cannot import {what}: {origin}", "Repair the installation, or use a release that this suite knows."
        )
        self.details, self.origin = raised.traceback, raised.origin
        self.shared = f"import {what}"
