"""Is this node ready? It is if each of its devices works, and each area has passed its checks of level `quick`."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ascend_hil.errors import Cause
from ascend_hil.gate.must_pass import RequiredCheck
from ascend_hil.record.model import NOT_JUDGED, Defect, Outcome, Run
from ascend_hil.record.question import About, Question, Requirement
from ascend_hil.record.rule import Attempt, Judgement, Objection, Rules, Topic, Verdict, gap, judge, requirements_of


def node_question(
    must_pass: Iterable[RequiredCheck], generations: Sequence[str], hardware: bool, cluster: bool
) -> Question:
    """One requirement for each area, whatever the command line selected."""
    areas = defaultdict(list)
    for entry in must_pass:
        can_run = (hardware or not entry.needs.hardware) and (cluster or not entry.needs.cluster)
        if entry.level == "quick" and entry.generation in generations and can_run:
            areas[f"{entry.area} on {entry.generation.upper()}"].append(entry.id)
    return Question(About.NODE, tuple(Requirement(name, tuple(ids)) for name, ids in areas.items()))


def asks_about_its_node(run: Run) -> bool:
    return run.question is not None and run.question.about is About.NODE


def judge_node(run: Run) -> Judgement:
    return judge(requirements_of(run), [run], _NodeRules(), _devices_not_tried(run))


class _NodeRules(Rules):
    def on_failure(self, finding: Objection, attempt: Attempt, later: Sequence[Attempt]) -> Objection:
        """An error elsewhere only leaves the answer open. A bad device settles it."""
        if any(device.problem for device in attempt.check.devices):
            return dataclasses.replace(finding, at_best=Verdict.FAIL)
        return finding

    def on_known_defect(self, finding: Objection, attempt: Attempt, defect: Defect) -> Objection:
        """Every healthy node with this software has it."""
        return dataclasses.replace(finding, at_best=Verdict.PASS, topic=Topic.OPEN_DEFECT)

    def on_missing_result(self, finding: Objection, check_id: str, attempts: Sequence[Attempt]) -> Objection:
        """A node may lack IPC, and need not match any stack's pins."""
        for check in (attempt.check for attempt in attempts):
            cause = check.excuse.cause if check.excuse else Cause.UNSTATED
            lacks_ipc = check.area == "ipc" and check.outcome is Outcome.NOT_APPLICABLE
            is_a_pin = check.area == "stack" and check.outcome in NOT_JUDGED
            if (lacks_ipc and cause is Cause.NODE_LACKS_FEATURE) or (is_a_pin and cause is not Cause.UNSTATED):
                return dataclasses.replace(finding, at_best=Verdict.PASS, topic=Topic.EXCUSE)
        return finding


def _devices_not_tried(run: Run) -> Iterator[Objection]:
    for check in run.checks:
        for device in check.devices:
            if device.not_tried:
                yield gap("not checked", f"device {device.logical_id}: {device.not_tried}")
