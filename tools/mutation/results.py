"""The result of each mutant, and the table that docs/figures.md shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tools.mutation.areas import Area

EXCUSES = ("no effect", "not covered")  # a survivor's reason starts with one of these
_HEADINGS = ("Area", "Statements run", "Caught", *(f"Survive: {each}" for each in EXCUSES), "Unexplained")


@dataclass(frozen=True)
class MutantResult:
    caught: bool
    reason: str | None
    caught_by_verl: bool | None  # None where its tests were not tried

    def excused_as(self, excuse: str) -> bool:
        return not self.caught and (self.reason or "").startswith(f"{excuse}: ")

    @property
    def unexplained(self) -> bool:
        return not self.caught and not any(map(self.excused_as, EXCUSES))


Fate = MutantResult  # its first name


def table(results: Mapping[Area, Sequence[MutantResult]]) -> str:
    rows = [(*_HEADINGS, "Of those in verl: we catch", "Its own tests catch")]
    rows += [("---",) * len(rows[0]), *(_row(area, some) for area, some in results.items())]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _row(area: Area, results: Sequence[MutantResult]) -> tuple[str, ...]:
    in_verl = [result for result in results if result.caught_by_verl is not None]
    return (
        area.name,
        f"{area.statements_run} of {area.statements} ({area.statements_run / area.statements:.0%})",
        _share([result.caught for result in results]),
        *(str(sum(result.excused_as(excuse) for result in results)) for excuse in EXCUSES),
        str(sum(result.unexplained for result in results)),
        _share([result.caught for result in in_verl]),
        _share([bool(result.caught_by_verl) for result in in_verl]),
    )


def _share(answers: Sequence[bool]) -> str:
    return f"{sum(answers)} of {len(answers)}" if answers else "not tried"
