"""Runs a job and audits it. A wrong number is left in `measure`, and a job that dies raises."""

from collections import Counter
from dataclasses import dataclass

from ascend_hil.errors import Cause, Excuse, NotCovered
from ascend_hil.evidence import Measure
from ascend_hil.job.record import Job, JobStep, LeftOut, Record, Stage, StageError, Start
from ascend_hil.lab.launcher import Ranks
from ascend_hil.paths import cache_dir
from ascend_hil.ranks import RankCrashed, RankError, RankModule, RankTimedOut
from ascend_hil.ranks.failures import Raised
from ascend_hil.record.model import Fault
from ascend_hil.text import one_line
from ascend_hil.training.spec import TrainingSpec

# No package is hidden: in verl's images, importing the engines loads MindSpeed, also for FSDP.
_PROGRAMS = RankModule("ascend_hil.job.programs")
_AUDITOR = RankModule("ascend_hil.job.audit", device=False, without=("verl", "fla", "causal_conv1d", "kernels"))
_SECONDS = 600.0  # for each start. Where ranks do not fork, each of Ray's workers imports verl
FIRST_WRONG = "first wrong stage"


@dataclass(frozen=True)
class JobResult:
    counts: Counter[str]  # of events such as rejected tokens
    left_out: frozenset[str]  # the names of options that Megatron did not get


def run_and_audit(job: Job, ranks: Ranks, measure: Measure, known_error: str = "", title: str = "") -> JobResult:
    """If a stage is wrong, a second audit imitates `known_error`. `title` goes before each measurement's name."""
    record = _run(job, ranks)
    if record.ended_by:
        _raise_its_first_error(record, record.ended_by, measure)
    if job.entry_root and not record.all(JobStep):
        raise NotCovered(f"the loop of {job.entry} is not built on one of verl's trainers", "Use verl's entry point.")
    readings, counts = _audit(ranks, job, record)
    explained = False
    if readings[-1].is_wrong and known_error:
        other = _audit(ranks, job, record, known_error)[0][-1]
        explained = not other.is_wrong
        measure.record(f"stages that are wrong if {known_error}", other.is_wrong, quantity="with-known-error")
        if other.is_wrong:  # or the known error would be all that the message shows
            name = f"{title}if {known_error}, step {other.step}, {other.stage}: {other.what}"
            measure.at_most(name, other.error, other.limit, unit=other.unit, where=other.where, quantity=other.stage)
    worst: dict[str, StageError] = {}
    for each in readings:  # one for a step's several updates
        name = f"{title}step {each.step}, {each.stage}: {each.what}"
        worst[name] = max(worst.get(name, each), each, key=lambda it: it.error)
    for name, each in worst.items():
        known = explained and each.is_wrong
        measure.at_most(
            name, each.error, each.limit, unit=each.unit, where=each.where, quantity=each.stage, explained=known
        )
    if readings[-1].is_wrong:
        measure.observe(FIRST_WRONG, readings[-1].stage)
    return JobResult(counts, frozenset().union(*(each.names for each in record.all(LeftOut))))


def _audit(ranks: Ranks, job: Job, record: Record, known_error: str = "") -> tuple[list[StageError], Counter[str]]:
    try:
        [found] = ranks.run(
            _AUDITOR.audit, job, record, known_error, seconds=_SECONDS + 4 * TrainingSpec(job.model).seconds
        )
    except (RankTimedOut, RankCrashed) as error:
        error.fault = Fault.ENVIRONMENT  # nothing of the job runs there
        raise
    except RankError as error:
        if job.model.info.has_tensor_table or not error.raised.origin.startswith("transformers/"):
            raise
        cause = f"the reference cannot compute this model: {one_line(str(error.raised), 200)}"
        raise NotCovered(cause, "No check can take its place.", Excuse(Cause.STAND_IN)) from None
    return found  # type: ignore[no-any-return]


def _run(job: Job, ranks: Ranks) -> Record:
    seconds, environment = _SECONDS * (1 + len(job.stops)), {"VLLM_CACHE_ROOT": str(cache_dir("vllm"))}
    record: Record
    if job.trainer == "sft" and not job.entry:
        record, *_ = ranks.run(_PROGRAMS.run_without_ray, job, count=job.devices, seconds=seconds, compiles=True)
    else:
        on_ray = {"devices": job.devices, "launchers": 1, "listens": True, "environment": environment}
        [record] = ranks.run(_PROGRAMS.run_on_ray, job, seconds=seconds, compiles=True, **on_ray)  # type: ignore[arg-type]
    return record


def _raise_its_first_error(record: Record, last: Raised, measure: Measure) -> None:
    """An error in one process ends the others with errors of their own. One that a step survived is no cause."""
    stage, errors = "start-up", []
    for event in record.events:
        if isinstance(event, Raised):
            errors.append((stage, event))
        elif isinstance(event, JobStep):
            errors.clear()
        elif isinstance(event, Start | Stage):
            stage = event.name if isinstance(event, Stage) else "start-up"
    stage, first = errors[0] if errors else (stage, last)
    measure.observe(FIRST_WRONG, stage)
    raise RankError(f"the job died in its stage {stage}, with {first}", first.traceback, first)
