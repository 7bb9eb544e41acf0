"""Several runs as one piece of evidence: whether their code, conditions and limits agree, and what they leave to do."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from ascend_hil.gate.must_pass import RequiredCheck
from ascend_hil.gate.policy import Policy, Rule
from ascend_hil.record.compare import is_looser
from ascend_hil.record.model import JUDGED, NOT_JUDGED, Check, Outcome, Run, Subject
from ascend_hil.record.rule import Objection, Verdict, ended_normally
from ascend_hil.subjects.packages import published_name
from ascend_hil.subjects.versions import is_release
from ascend_hil.text import Phrase, figure

Conditions = dict[str, str]  # by the name of each
# Not the host's name or its devices: a run may be completed on another machine of the same kind.
_OF_A_NODE = {
    "the chip": "soc_name",
    "the driver": "driver_version",
    "CANN": "cann_version",
    "torch_npu": "torch_npu_version",
    "the architecture": "architecture",
}
_Limits = dict[tuple[str, str, bool, str | None], set[float]]
SETTLED = JUDGED | {Outcome.NOT_APPLICABLE}  # the same code would end the same way; a failure is never erased


def node_and_model(run: Run, generation: str) -> Conditions:
    nodes = [node for node in run.nodes if node.generation == generation]
    facts = {name: " and ".join(sorted({getattr(node, key) for node in nodes})) for name, key in _OF_A_NODE.items()}
    kind = "simulated" if any(node.simulated for node in nodes) else "hardware"
    return {"the node": kind, **facts, "the model": run.model or "tiny"}


def conditions_of(run: Run, generation: str, optional: Collection[str]) -> Conditions:
    """An `optional` subject may be installed between two runs, to cover its checks."""
    installed = {subject.name: "installed" for subject in run.subjects if subject.name not in optional}
    software = {"Python": run.python or "unknown", "the stack": run.stack.name if run.stack else "unknown"}
    return node_and_model(run, generation) | software | installed


def optional_subjects(must_pass: Iterable[RequiredCheck]) -> set[str]:
    return set(map(published_name, {name for entry in must_pass for name in entry.needs.optional}))


def differences(one: Conditions, other: Conditions) -> list[str]:
    pairs = {name: (one.get(name, "absent"), other.get(name, "absent")) for name in one | other}
    return [_differs(name, (old, new)) for name, (old, new) in pairs.items() if old != new]


def mixed_commits(own: Sequence[Run], everywhere: Sequence[Run], policy: Policy) -> Iterator[Objection]:
    """`own` are the runs that count for one generation, `everywhere` those that count for any."""
    if not own:
        return
    copies = defaultdict(list)
    for runs, candidate in ((own, False), (everywhere, True)):
        for run in {id(run): run for run in runs}.values():
            for subject in run.subjects:
                if (subject.name in policy.candidates) == candidate:
                    copies[subject.name].append(subject)
    seen = {name: _identities(subjects) for name, subjects in copies.items()}
    seen["ascend-hil"] = {run.suite_version for run in everywhere}
    seen["ascend-hil's commit"] = {run.suite_commit for run in everywhere if run.suite_commit}
    if len(seen["ascend-hil's commit"]) < 2:
        seen["ascend-hil's code"] = {f"source digest {run.suite_digest[:12]}" for run in everywhere if run.suite_digest}
    for name, identities in seen.items():
        if len(identities) > 1:
            yield Objection(_at_best(policy.mixed_commits), "mixed commits", _differs(name, sorted(identities)))
        elif name in policy.candidates and len(copies[name]) > 1:
            yield from _unverified(copies[name], policy)


def mixed_conditions(
    runs: Sequence[Run], generation: str, required: Collection[str], optional: Collection[str], policy: Policy
) -> Iterator[Objection]:
    """Runs under other conditions are further evidence, but cannot fill each other's gaps."""
    groups: dict[frozenset[tuple[str, str]], list[Run]] = defaultdict(list)
    for run in runs:
        groups[frozenset(conditions_of(run, generation, optional).items())].append(run)
    everything = _contribution(runs, required)
    if len(groups) > 1 and all(_contribution(group, required) != everything for group in groups.values()):
        first, *others = (conditions_of(group[0], generation, optional) for group in groups.values())
        for text in dict.fromkeys(text for other in others for text in differences(first, other)):
            yield Objection(_at_best(policy.mixed_commits), "mixed conditions", text)


def changed_limits(runs: Sequence[Run], earlier: Sequence[Run], generation: str, policy: Policy) -> Iterator[Objection]:
    """Limits that differ among `runs`, or are looser than in `earlier`."""
    before = _limits(earlier, generation)
    for key, limits in _limits(runs, generation).items():
        tightest, loosest = min(limits | before.get(key, set())), max(limits)
        if is_looser(tightest, loosest):
            check_id, name, *_ = key
            one, other = figure(tightest), "none" if loosest == math.inf else figure(loosest)
            text = Phrase(
                "{name} has the limit {one} in one run and {other} in another", name=name, one=one, other=other
            )
            yield Objection(_at_best(policy.changed_limit), "changed limit", text, (check_id,))


def remaining(runs: Sequence[Run], selected: Sequence[Check], only_planned: bool) -> set[str]:
    """The ids of `selected` that a further run must run, so that no check is left without a result.

    With `only_planned`, these include no check that the runs never meant to run.
    """
    planned = {check.id for run in runs for check in run.checks}
    settled = {check.id for run in runs for check in run.checks if check.outcome in SETTLED}
    generations = {check.generation for run in runs for check in run.checks}
    own = [c for c in selected if c.generation in generations and (c.id in planned or not only_planned)]
    left = [check for check in own if check.id not in settled]
    # The gate needs a run that ended normally for each generation, so one with nothing left repeats a quick check.
    ended = {check.generation for run in runs if ended_normally(run) for check in run.checks}
    passes = {check.id: check.duration for run in runs for check in run.checks if check.outcome is Outcome.PASSED}
    for generation in generations - ended - {check.generation for check in left}:
        candidates = (check for check in own if check.generation == generation)
        left += sorted(candidates, key=lambda check: (check.id not in passes, passes.get(check.id, 0)))[:1]
    return {check.id for check in left}


def _differs(name: str, values: Iterable[str]) -> str:
    return Phrase("{name} differs between the runs: {values}", name=name, values=", ".join(values))


def _at_best(rule: Rule) -> Verdict:
    return Verdict.TOO_LITTLE_EVIDENCE if rule is Rule.REFUSE else Verdict.PASS


def _contribution(runs: Sequence[Run], required: Collection[str]) -> tuple[set[str], set[str], bool]:
    """The checks that were judged, those that were judged or gave an excuse, and whether a run ended normally."""
    checks = [check for run in runs for check in run.checks if check.id in required]
    judged = {check.id for check in checks if check.outcome in JUDGED}
    excused = {check.id for check in checks if check.outcome in NOT_JUDGED}
    return judged, judged | excused, any(map(ended_normally, runs))


def _identities(copies: Sequence[Subject]) -> set[str]:
    """More than one if the runs are known to have tested different code."""
    names = {subject.commit or subject.version or "" for subject in copies} - {""}
    if len(names) > 1:
        return names
    digests = {f"source digest {subject.digest}" for subject in copies if subject.digest}
    if any(subject.dirty for subject in copies) and any(subject.dirty is False for subject in copies):
        return {"with uncommitted changes", "without"}
    return digests or names


def _unverified(copies: Sequence[Subject], policy: Policy) -> Iterator[Objection]:
    """Format version 1 has no digests. A release's number is some evidence; a development version's is none."""
    unknown = [subject for subject in copies if not subject.digest and (subject.dirty or not subject.commit)]
    if unknown:
        released = is_release(unknown[0].version) and not unknown[0].dirty
        text = Phrase("no commit or digest shows that the runs tested the same {name}", name=unknown[0].name)
        yield Objection(Verdict.PASS if released else _at_best(policy.mixed_commits), "unverified code", text)


def _limits(runs: Sequence[Run], generation: str) -> _Limits:
    """For each measurement, the loosest limit that each run gave it."""
    limits: _Limits = defaultdict(set)
    for run in runs:
        loosest: dict[tuple[str, str, bool, str | None], float] = {}
        for check in run.checks:
            for measurement in check.measurements if check.generation == generation else ():
                key = (check.id, measurement.name, check.hardware, run.model)
                limit = math.inf if measurement.limit is None else measurement.limit
                loosest[key] = max(limit, loosest.get(key, limit))
        for key, limit in loosest.items():
            limits[key].add(limit)
    return limits
