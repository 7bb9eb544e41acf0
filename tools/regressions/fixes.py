"""The fixes that the figure is made of, and those that are left out of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ascend_hil.files import read_own_toml
from ascend_hil.validation import from_json

# The first line whose text is in the path of a changed file names the area that is tried first.
_AREA_BY_PATH = (
    ("checkpoint_engine/", "transfer"),
    ("weight_transfer", "transfer"),
    ("megatron", "megatron"),
    ("mcore", "megatron"),
    ("trainer/", "algorithm"),
    ("utils/device", "identity"),
)


@dataclass(frozen=True)
class UpstreamFix:
    commit: str
    undone: str  # what a job meets without it
    area: str  # the likeliest to notice
    try_first: tuple[str, ...] = ()  # checks, as pytest's arguments below suites/. They only save time
    needs: tuple[str, ...] = ()  # as for a planted fault: without these, undoing it changes nothing
    why_missed: str = ""
    stops_the_run: bool = False  # with an error that does not blame verl, which is no catch


@dataclass(frozen=True)
class FixList:
    since: str
    until: str  # the last commit that was read
    fix: tuple[UpstreamFix, ...]
    left_out: dict[str, str]  # the reason, by commit

    @property
    def commits(self) -> list[str]:
        return [*(fix.commit for fix in self.fix), *self.left_out]


def load_listing() -> FixList:
    return from_json(FixList, read_own_toml(Path(__file__).with_name("fixes.toml")))


def likeliest_area(files: Sequence[str]) -> str:
    return next((area for part, area in _AREA_BY_PATH if any(part in file for file in files)), "fsdp")
