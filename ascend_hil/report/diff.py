"""What changed between two runs, as data and for people. The fields of `Diff` are the keys of `diff --json`."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from ascend_hil.record.compare import FAILING, effect_of, is_looser, signature
from ascend_hil.record.describe import cause, describe_measurement, node_kind, words
from ascend_hil.record.model import FAILURES, JUDGED, Check, Measurement, Outcome, Run
from ascend_hil.record.question import Effect
from ascend_hil.report import facts
from ascend_hil.report.answer import Changes, News
from ascend_hil.report.document import Item, Section
from ascend_hil.report.language import ENGLISH, Language
from ascend_hil.report.plots import share_of_limit
from ascend_hil.text import Phrase, figure, one_line, some, translatable

_DRIFT_FACTOR = 2
_NOISE_SHARE = 0.01  # of the limit: below it, rounding alone moves an error by any factor
# In the order shown: the field of `Diff`, its heading and its tone.
KINDS = (
    ("new_failures", "New failures", "bad"),
    ("fake_was_wrong", "Where the simulated device was wrong", "warn"),
    ("limits_loosened", "Limits loosened", "warn"),
    ("removed", "Checks removed", "warn"),
    ("other_outcomes", "Other changes of outcome", "plain"),
    ("fixes", "Fixes", "good"),
    ("stack", "Changes in the stack", "plain"),
    ("drifted", "Measurements that drifted", "plain"),
    ("observations", "Observations that changed", "plain"),
    ("added", "Checks added", "plain"),
)
_MAX_ITEMS = 40


@dataclass(frozen=True)
class ChangeLine:
    name: str  # a check's id, or a part of the stack
    text: str


@dataclass
class Diff:
    old: str
    new: str
    new_failures: list[ChangeLine] = field(default_factory=list)
    fake_was_wrong: list[ChangeLine] = field(default_factory=list)
    limits_loosened: list[ChangeLine] = field(default_factory=list)
    removed: list[ChangeLine] = field(default_factory=list)
    other_outcomes: list[ChangeLine] = field(default_factory=list)
    fixes: list[ChangeLine] = field(default_factory=list)
    drifted: list[ChangeLine] = field(default_factory=list)
    observations: list[ChangeLine] = field(default_factory=list)
    added: list[ChangeLine] = field(default_factory=list)
    stack: list[ChangeLine] = field(default_factory=list)


def diff_runs(old: Run, new: Run) -> Diff:
    """Checks are compared on the generations that both runs have: a lab's run has only its own."""
    diff = Diff(old.id, new.id)
    ours, theirs = set(facts.generations(old.checks)), set(facts.generations(new.checks))
    shared = ours & theirs
    diff.removed += [ChangeLine(name.upper(), "the whole generation") for name in sorted(ours - theirs)]
    diff.added += [ChangeLine(name.upper(), "the whole generation") for name in sorted(theirs - ours)]
    before, after = _results(old, shared), _results(new, shared)
    for key, check in before.items():
        if key not in after:
            diff.removed.append(ChangeLine(check.id, Phrase("was {old}", old=translatable(words(check.outcome)))))
    for key, check in after.items():
        if key in before:
            _compare(diff, before[key], check)
        else:
            diff.added.append(ChangeLine(check.id, words(check.outcome)))
    unseen = [check for key, check in after.items() if key not in before and check.outcome in FAILURES]
    unseen += [check for check in _results(new, theirs - ours).values() if check.outcome in FAILURES]
    diff.new_failures += [ChangeLine(check.id, _now("absent", _outcome(check))) for check in unseen]
    diff.stack += _changes(_stack(old, shared), _stack(new, shared))
    return diff


def diff_headline(diff: Diff) -> str:
    totals = ", ".join(f"{kind.heading.lower()} ({kind.number})" for kind in news(diff).changes)
    return f"From {diff.old} to {diff.new}: {totals or 'nothing changed'}"


def diff_document(diff: Diff) -> list[Section]:
    return [
        Section(heading, [Item(text, some(ids, 10 if tone == "bad" else 3)) for text, ids in _grouped(key, changes)])
        for key, heading, tone in KINDS
        if (changes := getattr(diff, key))
    ]


def news(diff: Diff, lang: Language = ENGLISH) -> News:
    kinds = []
    for key, heading, tone in KINDS:
        if changes := getattr(diff, key):
            groups = list(_grouped(key, changes, lang))
            items = [(one_line(text), tuple(lang.some(ids, 3))) for text, ids in groups[:_MAX_ITEMS]]
            if rest := len(groups[_MAX_ITEMS:]):
                items.append((lang("and {n} more", n=rest), ()))
            kinds.append(Changes(lang.phrase(heading), len(changes), tone, tuple(items)))
    return News(one_line(diff.old, 120), tuple(kinds))


def _results(run: Run, generations: set[str]) -> dict[tuple[str, str], Check]:
    """With --repeat, use each check's worst result."""
    attempts = defaultdict(list)
    for check in run.checks:
        if check.generation in generations:
            attempts[check.generation, check.id].append(check)
    return {key: max(tried, key=_badness) for key, tried in attempts.items()}


def _badness(check: Check) -> tuple[float, ...]:
    excess = max(map(share_of_limit, check.breaches), default=0.0)
    return check.outcome in FAILURES, check.outcome is Outcome.KNOWN_DEFECT, check.outcome is Outcome.PASSED, excess


def _compare(diff: Diff, old: Check, new: Check) -> None:
    both_judged = old.outcome in JUDGED and new.outcome in JUDGED
    if (changes := _outcome_changes(diff, old, new)) is not None:
        changes.append(ChangeLine(new.id, _now(words(old.outcome), _outcome(new))))
    if both_judged and old.hardware != new.hardware:
        diff.fake_was_wrong += _where_fake_was_wrong(*((new, old) if old.hardware else (old, new)))
    elif both_judged:
        for change in _changes(old.observations, new.observations):
            diff.observations.append(ChangeLine(new.id, Phrase("{name}: {text}", name=change.name, text=change.text)))
    measured = {measurement.name: measurement for measurement in new.measurements}
    for was in {measurement.name: measurement for measurement in old.measurements}.values():
        now = measured.get(was.name)
        if now is None and was.limit is not None and new.outcome is Outcome.PASSED:
            diff.limits_loosened.append(ChangeLine(new.id, _now(f"{was.name}: {figure(was.limit)}", "not measured")))
        if now and is_looser(was.limit, now.limit):
            limit = "none" if now.limit is None else figure(now.limit)
            diff.limits_loosened.append(ChangeLine(new.id, _now(f"{was.name}: {figure(was.limit)}", limit)))
        if now and _drifted(was, now):
            diff.drifted.append(ChangeLine(new.id, _now(f"{was.name}: {figure(was.value)}", describe_measurement(now))))


def _outcome_changes(diff: Diff, old: Check, new: Check) -> list[ChangeLine] | None:
    """The list that this pair of results belongs in, if any."""
    effect = effect_of(old, new)
    if effect is Effect.FIXED:
        return diff.fixes
    if effect and effect.is_regression:
        return diff.new_failures
    same = (old.outcome, old.defect) == (new.outcome, new.defect)
    if effect is Effect.NOT_JUDGED and new.outcome in FAILING:
        return None if signature(old) == signature(new) else diff.new_failures
    return None if same else diff.other_outcomes


def _outcome(check: Check) -> str:
    outcome, why = translatable(words(check.outcome)), cause(check)
    return Phrase("{name}: {text}", name=outcome, text=why) if why else outcome


def _now(old: str, new: str) -> str:
    return Phrase("{old}, now {new}", old=translatable(old), new=translatable(new))


def _where_fake_was_wrong(fake: Check, real: Check) -> Iterator[ChangeLine]:
    # An error is the environment's or the harness's, and so says nothing about the fake.
    if fake.outcome is not real.outcome and Outcome.ERROR not in (fake.outcome, real.outcome):
        yield ChangeLine(real.id, f"{words(fake.outcome)} on the fake; on hardware, {_outcome(real)}")
    for name, value in real.observations.items():
        if fake.observations.get(name, value) != value:
            yield ChangeLine(real.id, f"{name}: {fake.observations[name]} on the fake; on hardware, {value}")


def _drifted(old: Measurement, new: Measurement) -> bool:
    if old.value is None or new.value is None:
        return old.value != new.value
    small, large = sorted((abs(old.value), abs(new.value)))
    return large > small * _DRIFT_FACTOR and large > (old.limit or 0) * _NOISE_SHARE


def _stack(run: Run, generations: set[str]) -> dict[str, str]:
    parts = {subject.name: facts.describe_subject(subject) for subject in run.subjects}
    parts |= {f"{s.name} source digest": s.digest[:12] for s in run.subjects if s.digest}
    parts["ascend-hil"] = facts.describe_suite(run)
    parts["stack"] = run.stack.name if run.stack else "unknown"
    parts["model"] = run.model or "tiny"
    parts["level"] = run.level
    parts["run"] = "complete" if run.complete else "incomplete"
    for generation in sorted(generations):
        nodes = [node for node in run.nodes if node.generation == generation]
        parts[f"{generation.upper()} node"] = node_kind(nodes, generation)
        for key in ("soc_name", "driver_version", "cann_version", "torch_npu_version", "architecture"):
            parts[f"{generation.upper()} {key}"] = ", ".join(sorted({getattr(node, key) for node in nodes}))
    return parts


def _changes(old: dict[str, str], new: dict[str, str]) -> list[ChangeLine]:
    names = [name for name in old | new if old.get(name) != new.get(name)]
    return [ChangeLine(name, _now(old.get(name, "absent"), new.get(name, "absent"))) for name in names]


def _grouped(key: str, changes: list[ChangeLine], lang: Language = ENGLISH) -> Iterator[tuple[str, list[str]]]:
    """Each text once, with its checks."""
    if key == "stack":
        yield from ((f"{change.name}: {lang.phrase(change.text)}", []) for change in changes)
        return
    names: dict[str, list[str]] = {}
    for change in changes:
        names.setdefault(change.text, []).append(change.name)
    yield from ((lang.phrase(text), ids) for text, ids in names.items())
