"""The top of the index, as plain data. Its texts are already in the page's language, and answer.html lays them out."""

from dataclasses import dataclass

from ascend_hil.record.findings import Verdict
from ascend_hil.report.language import Language


@dataclass(frozen=True)
class Ruling:
    """A question, its answer, and on whose rules. The answer is yes, no, or not fully checked."""

    question: str
    verdict: Verdict
    grounds: str  # such as "Policy release for A5: fail"
    but: str = ""  # what a reader of "yes" must also know
    gaps: tuple[str, ...] = ()  # what was not checked, a line for each cause

    @property
    def yes(self) -> bool:
        return self.verdict.is_yes

    @property
    def tone(self) -> str:
        if self.yes:
            return "good"
        return "bad" if self.verdict is Verdict.FAIL else "warn"

    def word(self, lang: Language) -> str:
        if self.yes:
            return lang("Yes")
        return lang("No") if self.verdict is Verdict.FAIL else lang("Not fully checked")


@dataclass(frozen=True)
class Blocker:
    generations: str
    kind: str
    text: str
    details: tuple[str, ...] = ()  # check ids, or further causes of this kind
    failure: bool = True  # false for missing evidence
    new: bool = False
    anchor: str = ""  # where the page has the evidence


@dataclass(frozen=True)
class Note:
    text: str
    tone: str  # info, warn or bad


@dataclass(frozen=True)
class Changes:
    """One kind of change since an earlier run."""

    heading: str
    number: int
    tone: str  # good, plain, warn or bad
    items: tuple[tuple[str, tuple[str, ...]], ...]  # a text, and the checks that it is about


@dataclass(frozen=True)
class News:
    since: str
    changes: tuple[Changes, ...]


@dataclass(frozen=True)
class Answer:
    candidate: str  # such as "verl 0.9.1"
    provenance: str  # its commit, and what is shipped with it
    ruling: Ruling
    other_rulings: tuple[Ruling, ...] = ()
    blockers: tuple[Blocker, ...] = ()
    notes: tuple[Note, ...] = ()
    news: News | None = None
