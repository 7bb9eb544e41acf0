"""Whether a run's passes count for a generation. Its failures always do."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ascend_hil.errors import HilError
from ascend_hil.gate.policy import ANY_STACK, Policy, Rule
from ascend_hil.node.generations import generation_of
from ascend_hil.record.model import Run
from ascend_hil.record.rule import Topic
from ascend_hil.text import Phrase, moment

_DAY = 86400
_NOT_A_REVIEW = "Give the gate a run made with `ascend-hil run`."
_SETUP_ONLY = re.compile(r"--setup-?(?:plan|only)\b")  # also inside an argument, as in `-o addopts=--setup-plan`


@dataclass(frozen=True)
class Remark:
    rule: Rule
    kind: str
    text: str
    topic: Topic = Topic.OTHER


def remarks(run: Run, generation: str, policy: Policy, now: float) -> list[Remark]:
    """The run is set aside if any of these is refused."""
    return [
        *never_counts(run),
        *_node(run, generation, policy),
        *_age(run, policy, now),
        *_stack(run, policy),
        *_subjects(run, policy),
    ]


def never_counts(run: Run) -> Iterator[Remark]:
    """What sets a run aside under every policy."""
    if run.review_of is not None:
        text = f"a review runs only the checks for one change (since {run.review_of[:12]}). {_NOT_A_REVIEW}"
        yield Remark(Rule.REFUSE, "review", text)
    if option := _SETUP_ONLY.search(" ".join(run.arguments)):  # format version 1 recorded its checks as passed
        yield Remark(Rule.REFUSE, "no check was called", Phrase("the run was made with {option}", option=option[0]))


def refuse_reviews_as_earlier(runs: Sequence[Run], earlier: Sequence[Run]) -> None:
    """A review may be compared with another review, because neither can pass."""
    review = next((run for run in earlier if run.review_of is not None), None)
    if review and any(run.review_of is None for run in runs):
        raise HilError(f"the run {review.id} is a review, which cannot be the base or the previous run", _NOT_A_REVIEW)


def _node(run: Run, generation: str, policy: Policy) -> Iterator[Remark]:
    nodes = [node for node in run.nodes if node.generation == generation == generation_of(node.soc_name)]
    if not nodes:
        probed = ", ".join(node.soc_name for node in run.nodes) or "nothing"
        text = Phrase("the run probed {chips}, not an {generation} device", chips=probed, generation=generation.upper())
        yield Remark(Rule.REFUSE, "wrong device", text)
    elif policy.hardware and any(node.simulated for node in run.nodes):
        yield Remark(Rule.REFUSE, "simulated", "nothing ran on hardware: the node was simulated")


def _age(run: Run, policy: Policy, now: float) -> Iterator[Remark]:
    time, days = moment(run.started), f"{policy.max_age_days:g}"
    if now - run.started > policy.max_age_days * _DAY:
        text = Phrase("the run started at {time}, more than {days} days ago", time=time, days=days)
        yield Remark(Rule.REFUSE, "too old", text)
    elif run.started - now > _DAY:  # a day allows for a node whose clock is set to local time
        yield Remark(Rule.REFUSE, "wrong clock", Phrase("the run is dated {time}, in the future", time=time))


def _stack(run: Run, policy: Policy) -> Iterator[Remark]:
    rule = Rule.SHOW if policy.stack == ANY_STACK else Rule.REFUSE
    if rule is Rule.REFUSE and (run.stack is None or run.stack.name != policy.stack):
        found = run.stack.name if run.stack else "unknown"
        yield Remark(
            rule, "wrong stack", Phrase("the stack is {found}, not {wanted}", found=found, wanted=policy.stack)
        )
    elif run.stack and run.stack.differences:
        text = f"from {run.stack.name}: {'; '.join(run.stack.differences)}"
        yield Remark(rule, "stack differs", text, Topic.STACK_DIFFERENCE)


def _subjects(run: Run, policy: Policy) -> Iterator[Remark]:
    if run.suite_dirty:
        yield Remark(policy.dirty_checkout, "dirty checkout", "ascend-hil itself has uncommitted changes")
    for subject in run.subjects:
        if subject.dirty:
            text = Phrase("{name} has uncommitted changes", name=subject.name)
            yield Remark(policy.dirty_checkout, "dirty checkout", text)
        elif subject.dirty is None and subject.commit and policy.dirty_checkout is Rule.REFUSE:
            text = Phrase("the run could not tell whether {name} was edited", name=subject.name)
            yield Remark(Rule.SHOW, "unverified checkout", text)
        if subject.stand_in_for:
            name, commit = f"{subject.name} {subject.version}", subject.stand_in_for[:12]
            text = Phrase("{name} is a stand-in for the pinned {commit}", name=name, commit=commit)
            yield Remark(policy.stand_in, "stand-in", text)
