"""May this ship? The gate's decision, as the answer at the top of the index."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from ascend_hil.gate.decide import Decision, decide
from ascend_hil.gate.must_pass import load_must_pass
from ascend_hil.gate.policy import load_policy
from ascend_hil.record.model import Run
from ascend_hil.report import facts
from ascend_hil.report.answer import Answer, Note, Ruling, candidate, caveats, gap_lines, gate_blockers, silent_warning
from ascend_hil.report.diff import diff_runs, news
from ascend_hil.report.gate_output import across_generations, unmet_defects
from ascend_hil.report.language import ENGLISH, Language
from ascend_hil.text import one_line

_GATE_DEFAULT = "release"
_MAX_WAIVER_NOTES = 3


def gate_answer(
    runs: Sequence[Run], decision: Decision, earlier: Sequence[Run] = (), lang: Language = ENGLISH
) -> Answer:
    """`earlier` are the last release's runs, or else the base run."""
    diff = diff_runs(_merged(earlier), _merged(runs)) if earlier else None
    new_failures = {change.name for change in diff.new_failures} if diff else set()
    return Answer(
        *candidate(runs, decision.policy.candidates, lang),
        ruling=_ruling(runs, decision, lang),
        other_rulings=tuple(_default_ruling(runs, decision, earlier, lang)),
        blockers=gate_blockers(runs, decision, new_failures, lang),
        notes=(*caveats(runs, lang), *_recipe_notes(decision, lang), *_waiver_notes(decision, lang)),
        news=news(diff, lang) if diff else None,
    )


def _recipe_notes(decision: Decision, lang: Language) -> Iterator[Note]:
    if names := [one_line(recipe.name, 80) for recipe in decision.policy.recipes]:
        text = lang("This answer is only for these recipes: {names}.", names=", ".join(lang.some(names, 5)))
        yield Note(text, "info")


def _waiver_notes(decision: Decision, lang: Language) -> Iterator[Note]:
    """What the gate called out. The table of waivers has them all."""
    concerns = [(use.waiver, concern) for use in decision.waivers for concern in use.concerns]
    for waiver, concern in concerns[:_MAX_WAIVER_NOTES]:
        values = {"owner": one_line(waiver.owner, 40), "why": lang.phrase(concern.text)}
        if concern.refused:
            yield Note(lang("A waiver by {owner} was refused: {why}.", **values), "bad")
        else:
            yield Note(lang("Look at a waiver by {owner}: {why}.", **values), "warn")
    if rest := len(concerns[_MAX_WAIVER_NOTES:]):
        yield Note(lang("The table of waivers has {n} more such notes.", n=rest), "warn")


def _ruling(runs: Sequence[Run], decision: Decision, lang: Language) -> Ruling:
    """A policy that needs no hardware cannot pass a release, so it answers a smaller question."""
    question = lang("May this ship?") if decision.policy.hardware else lang("May this be merged?")
    but = silent_warning(decision.verdict, len(facts.silent_defects(runs, unmet_defects(decision.generations))), lang)
    gaps = tuple(
        f"{names}: {line}" for finding, names in across_generations(decision) for line in gap_lines([finding], lang)
    )
    return Ruling(question, decision.verdict, _grounds(decision, lang), but, gaps)


def _default_ruling(
    runs: Sequence[Run], decision: Decision, earlier: Sequence[Run], lang: Language
) -> Iterator[Ruling]:
    """The verdict of another policy must not be taken for what a plain `ascend-hil gate` says."""
    if decision.policy.name != _GATE_DEFAULT:
        own = decision.policy
        policy = dataclasses.replace(load_policy(_GATE_DEFAULT), generations=own.generations, waiver=own.waiver)
        must_pass = load_must_pass(Path(policy.must_pass))
        release = decide(runs, policy, must_pass, decision.decided, previous=() if decision.base else earlier)
        grounds = lang("{grounds}. ascend-hil gate uses this policy by default.", grounds=_grounds(release, lang))
        yield Ruling(lang("May this ship?"), release.verdict, grounds)


def _grounds(decision: Decision, lang: Language) -> str:
    values = {
        "policy": one_line(decision.policy.name, 80),
        "generations": ", ".join(own.generation.upper() for own in decision.generations),
        "verdict": lang.phrase(decision.verdict.value),
    }
    if decision.base:
        return lang("Policy {policy} for {generations}, against the base run: {verdict}", **values)
    return lang("Policy {policy} for {generations}: {verdict}", **values)


def _merged(runs: Sequence[Run]) -> Run:
    """A release has a run from each lab. They are compared as one."""
    return dataclasses.replace(
        max(runs, key=lambda run: run.started),
        id=", ".join(run.id for run in runs),
        nodes=tuple(node for run in runs for node in run.nodes),
        checks=[check for run in runs for check in run.checks],
    )
