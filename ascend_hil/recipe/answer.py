"""What the command says. Its fields are the keys of `--json`."""

from dataclasses import dataclass, field
from enum import StrEnum


class Verdict(StrEnum):
    RIGHT = "right"  # in all that was checked
    WRONG = "wrong"
    CANNOT_CHECK = "cannot_check"


@dataclass(frozen=True)
class MetDefect:
    id: str
    title: str
    only_with: str  # empty where the job is certain to meet it
    avoid: tuple[str, ...]  # overrides, which go together
    workaround: str


@dataclass
class Answer:
    job: str
    stack: str
    verdict: Verdict = Verdict.RIGHT
    node: str | None = None  # None where nothing ran
    hardware: bool = False
    why: list[str] = field(default_factory=list)
    defects: list[MetDefect] = field(default_factory=list)
    change: list[str] = field(default_factory=list)  # overrides to put at the end of the command
    change_tried: bool = False  # the run was right with them
    change_note: str = ""
    checked: list[str] = field(default_factory=list)
    shrunk: list[str] = field(default_factory=list)
    ignored: dict[str, str] = field(default_factory=dict)  # by key, the reason
    uncovered: dict[str, str] = field(default_factory=dict)
    not_checked: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    report: str | None = None

    @property
    def exit_status(self) -> int:
        return 0 if self.verdict is Verdict.RIGHT else 1
