"""The errors that users see without a traceback."""


class HilError(Exception):
    """Bad input or a broken environment, told in one line: the cause, then the remedy."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause.rstrip('.')}. {self.remedy}"


class Unmet(HilError):
    """This node or run lacks what a check needs: devices, hardware, a cluster. The check is skipped."""


class NotCovered(HilError):
    """An optional subject is absent, or a stand-in takes its place."""


class NotApplicable(HilError):
    """This release of the subject never had the feature."""


class NotRun(HilError):
    """An earlier failure, such as a lost device, keeps the check from starting."""
