"""Drafts the waivers that a verdict lacks, each as narrow as the evidence allows."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from ascend_hil.gate.decide import Decision, decide, waiver_book
from ascend_hil.gate.must_pass import RequiredCheck
from ascend_hil.gate.policy import Policy
from ascend_hil.gate.recipes import ShippedRecipes
from ascend_hil.gate.waivers import Symptom, Waiver, WaiverBook
from ascend_hil.record.describe import severity, words
from ascend_hil.record.model import Run
from ascend_hil.text import count, one_line, some, toml_list, toml_value

DRAFT_DAYS = 30
_UNSIGNED = "unsigned"  # only while the gate tries a draft; the file leaves these keys empty
_HEADER = """\
# Drafts from `ascend-hil gate`. The gate refuses this file until each waiver has an owner and a reason.
# Delete each waiver that you do not accept. Put your tracker's issue in `link`, if you have one.
# A waiver excuses only what `seen` lists, at no larger size. Delete that key to make it wider.
"""


@dataclass(frozen=True)
class Draft:
    waiver: Waiver
    note: str  # what it would excuse, for the person who signs it


def draft_waivers(
    runs: Sequence[Run],
    policy: Policy,
    must_pass: Sequence[RequiredCheck],
    now: float,
    base: Run | None = None,
    previous: Sequence[Run] = (),
    shipped: ShippedRecipes | None = None,
) -> tuple[list[Draft], Decision]:
    """The drafts, and the decision that they would give once signed."""
    drafter = _Drafter(runs, policy, must_pass, now)
    drafts: dict[Waiver, Draft] = {}
    while True:  # a waiver can uncover a further need: an area whose gaps are waived has nothing judged
        signed = dataclasses.replace(policy, waiver=(*policy.waiver, *drafts))
        book = waiver_book(signed, must_pass, now)
        decision = decide(runs, signed, must_pass, now, base, previous, shipped, book)
        new = {draft.waiver: draft for draft in drafter.drafts(book) if draft.waiver not in drafts}
        if not new:
            useful = {use.waiver for use in decision.waivers if use.excused}
            return [draft for waiver, draft in drafts.items() if waiver in useful], decision
        drafts |= new


def format_drafts(drafts: Sequence[Draft]) -> str:
    return "\n".join([_HEADER, *map(_format, drafts)])


class _Drafter:
    def __init__(self, runs: Sequence[Run], policy: Policy, must_pass: Sequence[RequiredCheck], now: float) -> None:
        self._expires = datetime.fromtimestamp(now, UTC).date() + timedelta(min(DRAFT_DAYS, policy.max_waiver_days))
        self._evidence = one_line(f"run {', '.join(some([run.id for run in runs], 3))}")
        self._defects = {defect.id: defect for run in runs for defect in run.defects}
        self._checks = {(check.generation, check.id): check for run in runs for check in run.checks}
        self._areas = {(entry.generation, entry.id): entry.area for entry in must_pass}
        self._cases = Counter((entry.generation, _test_of(entry.id)) for entry in must_pass)

    def drafts(self, book: WaiverBook) -> Iterator[Draft]:
        by_error, by_defect, by_gap = defaultdict(list), defaultdict(list), defaultdict(list)
        for symptom in book.unwaived_symptoms:
            if symptom.check.defect:
                by_defect[symptom.check.defect].append(symptom)
            elif error := symptom.headline:
                by_error[error].append(symptom)
        for gap in dict.fromkeys(book.unwaived_gaps):
            check = self._checks.get(gap)
            why = f"{words(check.outcome)}: {check.message}".removesuffix(": ") if check else "absent"
            by_gap[self._areas[gap], why].append(gap)
        yield from (self._for_error(error, symptoms) for error, symptoms in by_error.items())
        ranks = {name: defect.rank for name, defect in self._defects.items()}
        yield from (
            self._for_defect(name, by_defect[name]) for name in sorted(by_defect, key=lambda it: ranks.get(it, ()))
        )
        for (area, why), gaps in by_gap.items():
            waiver = self._waiver(gaps, (), checks=self._patterns(gaps), missing=True)
            yield Draft(waiver, f"No result for {count(len(gaps), 'check')} of {area}: {why}")

    def _for_error(self, error: str, symptoms: Sequence[Symptom]) -> Draft:
        failed = _places(symptoms)
        waiver = self._waiver(failed, symptoms, checks=self._patterns(failed), error=error)
        return Draft(waiver, f"{count(len(failed), 'check')} {words(symptoms[0].check.outcome)}: {symptoms[0].text}")

    def _for_defect(self, defect_id: str, symptoms: Sequence[Symptom]) -> Draft:
        failed, defect = _places(symptoms), self._defects.get(defect_id)
        waiver = self._waiver(failed, symptoms, defect=defect_id)
        note = f"Known defect in {count(len(failed), 'check')}"
        if defect is None:
            return Draft(waiver, note)
        note += f" ({severity(defect)}): {defect.title}\nWorkaround: {defect.workaround}"
        return Draft(dataclasses.replace(waiver, link=one_line(defect.link or "") or waiver.link), note)

    def _waiver(self, places: Sequence[tuple[str, str]], symptoms: Sequence[Symptom], **scope: Any) -> Waiver:
        """`scope` has the waiver's keys that say what it excuses."""
        generations = tuple(sorted({generation for generation, _ in places}))
        seen, up_to = tuple(dict.fromkeys(symptom.as_seen() for symptom in symptoms)), _largest(symptoms)
        return Waiver(_UNSIGNED, self._evidence, _UNSIGNED, self._expires, generations, up_to=up_to, seen=seen, **scope)

    def _patterns(self, places: Sequence[tuple[str, str]]) -> tuple[str, ...]:
        """The ids, or a test's name where all its cases are meant, on each of these generations."""
        generations = {generation for generation, _ in places}
        meant = Counter((generation, _test_of(id_)) for generation, id_ in self._areas.keys() & places)
        whole = {test for _, test in meant if all(meant[g, test] == self._cases[g, test] for g in generations)}
        return tuple(sorted({_test_of(id_) if _test_of(id_) in whole else id_ for _, id_ in places}))


def _test_of(check_id: str) -> str:
    return check_id.partition("[")[0]


def _places(symptoms: Sequence[Symptom]) -> list[tuple[str, str]]:
    return list(dict.fromkeys((symptom.check.generation, symptom.check.id) for symptom in symptoms))


def _largest(symptoms: Sequence[Symptom]) -> float | None:
    """The worst measurement. None if one was not finite."""
    sizes = [symptom.as_seen().up_to for symptom in symptoms if symptom.breach]
    return None if None in sizes else max(filter(None, sizes), default=None)


def _format(draft: Draft) -> str:
    waiver = draft.waiver
    lines = [f"# {one_line(line)}" for line in draft.note.splitlines()[:2]]
    lines += [
        "[[waiver]]",
        'owner = ""',
        'reason = ""',
        f"link = {toml_value(waiver.link)}",
        f"expires = {waiver.expires}",
    ]
    keys = ("generations", "defect", "error", "up_to")
    lines += [f"{key} = {toml_value(value)}" for key in keys if (value := getattr(waiver, key)) is not None]
    if waiver.missing:
        lines.append("missing = true")
    if waiver.checks:
        lines += toml_list("checks", waiver.checks)
    if waiver.seen:
        stated = (
            {key: value for key, value in vars(seen).items() if value or key == "symptom"} for seen in waiver.seen
        )
        lines += toml_list("seen", stated)
    return "\n".join(lines) + "\n"
