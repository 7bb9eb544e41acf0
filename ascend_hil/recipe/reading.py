"""What is known of a job before anything runs: the question that the record keeps, and what the config itself shows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ascend_hil.models.published import published_models
from ascend_hil.node.generations import GENERATIONS, OTHER
from ascend_hil.options import OptionCoverage, load_options
from ascend_hil.recipe.defect_matches import Catalogue, DefectMatch, harms_to, remedy_for
from ascend_hil.recipe.job import JobConfig, Settings
from ascend_hil.recipe.layout import assumes_its_ranks, axes_of, describe_axes, ranks_of, require_possible
from ascend_hil.recipe.planning import JobPlan, plan_for
from ascend_hil.recipe.preconditions import require_trainable
from ascend_hil.recipe.roles import BACKENDS, Role, policy_of, roles_of
from ascend_hil.record.job import DEFECTS_CHECK
from ascend_hil.record.question import About, JobReading, MetDefect, Question, Requirement
from ascend_hil.text import count

_STACK = ("verl", "transformers")
# Nobody expects a run's name to change its result.
_BOOKKEEPING_SECTIONS = ("job", "trainer", "rollout", "data", "reward")
_MEGATRON = ("megatron-core", "megatron-bridge")


@dataclass(frozen=True)
class JobRequest:
    """What the user asks about, without secrets."""

    job: JobConfig
    catalogue: Catalogue
    notes: tuple[str, ...] = ()  # on how the input was read
    shell: Mapping[str, str] = field(default_factory=dict)  # this shell's variables, which the job may get too

    def on(self, generation: str) -> "JobRequest":
        return replace(self, catalogue=replace(self.catalogue, generation=generation))

    def arguments(self) -> list[str]:
        """Those of `ascend-hil recipe` that ask the same again. A withheld value stays a gap."""
        job, shape = self.job, self.catalogue.shape
        like = [f"--like={shape.name}"] if shape.name in published_models() else []
        settings = overrides(job, job.settings)
        entry = [f"--entry={job.entry}"] if job.entry else []
        return [*like, *entry, f"--trainer={job.trainer}", *job.groups, *settings, *(f"~{key}" for key in job.lacking)]


@dataclass(frozen=True)
class ReadJob:
    reading: JobReading
    question: Question
    plan: JobPlan | None  # None where the job cannot be checked


def read(request: JobRequest, devices: int, simulated: bool) -> ReadJob:
    job, catalogue, policy = request.job, request.catalogue, policy_of(request.job)
    reading = JobReading(_title(policy, catalogue), _stack(policy, catalogue), False, notes=request.notes)
    if obstacle := _obstacle(policy, catalogue):
        return ReadJob(reading, Question(About.JOB, (Requirement("the training", why_not=obstacle),)), None)
    for role in roles_of(job):
        require_possible(role, catalogue.shape_of(role))
    require_trainable(job, catalogue.shape)
    plan, met = plan_for(job, catalogue, devices, simulated), catalogue.met_by(job)
    reading = replace(
        reading,
        job=f"{reading.job}, {_layout(policy, catalogue)}",
        checkable=True,
        defects=(*(_described(job, each) for each in met), *_harmful_variables(job, catalogue)),
        change=tuple(overrides(job, remedy_for([each for each in met if not each.only_with]))),
        shrunk=tuple(plan.shrunk()),
        ignored=dict(_without_effect(job)),
        uncovered=plan.comparison.gaps(),
        out_of_scope=tuple(_out_of_scope(plan)),
    )
    defects = Requirement("the known defects", (plan.check_id(DEFECTS_CHECK, ""),))
    requirements = (defects, *plan.judged(), *plan.gaps(), *_variables_of_the_shell(request))
    return ReadJob(reading, Question(About.JOB, requirements), plan)


def overrides(job: JobConfig, settings: Settings) -> list[str]:
    return [job.override(key, value) for key, value in settings.items()]


def _title(policy: Role, catalogue: Catalogue) -> str:
    return f"{catalogue.shape.name}, {policy.job.entry or policy.job.trainer.upper()} on {policy.backend}"


def _stack(policy: Role, catalogue: Catalogue) -> str:
    versions = {subject.name: subject.version for subject in catalogue.subjects}
    names: Sequence[str] = (*_STACK, *_MEGATRON) if policy.backend == "megatron" else _STACK
    return ", ".join(f"{name} {versions[name]}" for name in names if name in versions)


def _obstacle(policy: Role, catalogue: Catalogue) -> str | None:
    if policy.backend not in BACKENDS:
        return f"we cannot check the engine {policy.backend}, but only {', '.join(BACKENDS)}"
    if policy.backend != "megatron":
        return None
    installed = {subject.name for subject in catalogue.subjects}
    if lacking := [name for name in _MEGATRON if name not in installed]:
        return f"this stack has no {' and no '.join(lacking)}. Run this where the job will run"
    if not policy.get("engine.use_mbridge", True):
        wanted = {policy.key("engine.use_mbridge"): True, policy.key("engine.vanilla_mbridge"): False}
        return f"we can check Megatron only with Megatron-Bridge: {' '.join(overrides(policy.job, wanted))}"
    return None


def _layout(policy: Role, catalogue: Catalogue) -> str:
    devices = count(ranks_of(policy), "device")
    if assumes_its_ranks(policy):
        devices += " assumed"
    return f"{devices} ({describe_axes(axes_of(policy, catalogue.shape))})"


def _described(job: JobConfig, match: DefectMatch) -> MetDefect:
    defect, avoid = match.defect, tuple(overrides(job, remedy_for([match])))
    return MetDefect(defect.id, defect.title, match.only_with, avoid, defect.workaround)


def _harmful_variables(job: JobConfig, catalogue: Catalogue) -> Iterator[MetDefect]:
    for variable, harm in harms_to(job, job.variables, catalogue.generation):
        chips = " or ".join(name.upper() for name in GENERATIONS if name not in harm.not_on)
        only_with = f"an {chips}" if harm.not_on and catalogue.generation == OTHER else ""
        yield MetDefect(variable, harm.problem, only_with, (), harm.remedy)


def _variables_of_the_shell(request: JobRequest) -> Iterator[Requirement]:
    """They may not be the job's, so they do not make it wrong."""
    own = request.job.variables
    for variable, harm in harms_to(request.job, {**request.shell, **own}, request.catalogue.generation):
        if harm.name not in own:
            yield Requirement(f"this shell's {variable}", why_not=f"if the job gets it, {harm.problem}")


def _without_effect(job: JobConfig) -> Iterator[tuple[str, str]]:
    for key in job.settings:
        option = load_options().find(key)
        if option and option.coverage is OptionCoverage.IGNORED:
            yield key, f"known defect {option.reason}"
        elif option and option.coverage is OptionCoverage.NO_EFFECT and option.section not in _BOOKKEEPING_SECTIONS:
            yield key, option.reason


def _out_of_scope(plan: JobPlan) -> Iterator[str]:
    yield "your tokenizer, " + ("data and images" if plan.job.trainer == "sft" else "data, images, rewards and tools")
    if not plan.job.variables:
        yield "variables that the input does not show"
    if plan.mindspeed_stands_in:
        yield "MindSpeed's own code (a stand-in takes its place)"
    yield "memory and speed"
