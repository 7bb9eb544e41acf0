"""The errors that users see without a traceback."""

from dataclasses import dataclass
from enum import StrEnum


class Cause(StrEnum):
    """Why a check was not judged."""

    TOO_FEW_DEVICES = "too_few_devices"
    NO_HARDWARE = "no_hardware"
    NO_CLUSTER = "no_cluster"
    NODE_LACKS_FEATURE = "node_lacks_feature"  # IPC, a private network, room in /dev/shm
    MODEL_UNSUITED = "model_unsuited"  # the checkpoint given with --model
    STACK_NOT_NAMED = "stack_not_named"  # a pin differs, and there was no --stack
    NOT_IN_STACK = "not_in_stack"  # the stack does not list the package that the check is about
    SUBJECT_ABSENT = "subject_absent"
    STAND_IN = "stand_in"  # the check is about the very pin that a stand-in replaces
    RELEASE_TOO_OLD = "release_too_old"  # the subject is below the release that brought the feature
    UNSTATED = "unstated"  # which excuses nothing


@dataclass(frozen=True)
class Excuse:
    cause: Cause = Cause.UNSTATED
    subject: str | None = None  # by its published name
    feature: str | None = None
    since: str | None = None  # the subject's first release that has the feature


class HilError(Exception):
    """Bad input or a broken environment, told in one line: the cause, then the remedy."""

    shared: str | None = None  # of the checks that fail with the same value here, all but the first are not run

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause.rstrip('.')}. {self.remedy}"


class Excused(HilError):
    """A check is not judged. The gate decides by `excuse` whether that matters, and excuses nothing without one."""

    def __init__(self, cause: str, remedy: str, excuse: Excuse | None = None) -> None:
        super().__init__(cause, remedy)
        self.excuse = excuse or Excuse()


class Unmet(Excused):
    """This node or run lacks what a check needs: devices, hardware, a cluster. The check is skipped."""


class NotCovered(Excused):
    """An optional subject is absent, or a stand-in takes its place."""


class NotApplicable(Excused):
    """This release of the subject never had the feature. `subjects.features.missing` decides that."""


class ApiMoved(HilError):
    """A release that should have a feature lacks it. That is one error, and other checks that need it are not run."""


class NotRun(HilError):
    """An earlier failure, such as a lost device, keeps the check from starting."""


def absent(subject: str) -> Excuse:
    return Excuse(Cause.SUBJECT_ABSENT, subject)
