"""Finds the waivers that match nearly everything, or last for years."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date

from ascend_hil.gate.must_pass import RequiredCheck
from ascend_hil.gate.policy import Policy, Rule
from ascend_hil.gate.symptoms import is_vague
from ascend_hil.gate.waivers import Concern, Waiver
from ascend_hil.text import Phrase


def concerns(policy: Policy, must_pass: Sequence[RequiredCheck], today: date) -> dict[Waiver, list[Concern]]:
    current = [waiver for waiver in policy.waiver if waiver.expires >= today]
    broad = {waiver: "its `error` fits unrelated failures" for waiver in current if is_vague(waiver.error)}
    for generation in policy.generations:
        required = [entry.id for entry in must_pass if entry.generation == generation and policy.requires(entry)]
        broad = dict(_matching_most(current, generation, required)) | broad
    found = defaultdict(list)
    for waiver in current:
        if waiver in broad:
            found[waiver].append(Concern("broad_waiver", broad[waiver], policy.broad_waiver is Rule.REFUSE))
        if (waiver.expires - today).days > policy.max_waiver_days:
            text = Phrase(
                "it lasts until {day}, more than {days} days", day=waiver.expires, days=policy.max_waiver_days
            )
            found[waiver].append(Concern("long_waiver", text, policy.long_waiver is Rule.REFUSE))
    return found


def _matching_most(waivers: Sequence[Waiver], generation: str, required: Sequence[str]) -> Iterator[tuple[Waiver, str]]:
    """Counts the ids that the patterns match, so that neither their spelling nor a split into many waivers helps."""
    most = max(1, len(required) // 2)
    total = Phrase("the {n} required checks of {generation}", n=len(required), generation=generation.upper())
    alike: dict[str | None, dict[Waiver, frozenset[str]]] = defaultdict(dict)
    for waiver in waivers:
        if generation in waiver.generations and not waiver.defect:  # a defect's signature is its scope
            matched = waiver.among(required)
            if len(matched) > most:
                yield waiver, Phrase("it matches {n} of {total}", n=len(matched), total=total)
            elif matched:
                alike[None if waiver.missing else " ".join((waiver.error or "").split())][waiver] = matched
    for group in alike.values():
        if (together := len(frozenset().union(*group.values()))) > most:
            text = Phrase(
                "the {size} waivers like it together match {n} of {total}", size=len(group), n=together, total=total
            )
            yield from ((waiver, text) for waiver in group)
