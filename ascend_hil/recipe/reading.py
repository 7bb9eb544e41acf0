"""What can be said of a job without running it."""

from collections.abc import Sequence

from ascend_hil.options import Coverage, load_options
from ascend_hil.recipe.answer import Answer, MetDefect, Verdict
from ascend_hil.recipe.encounters import Catalogue, Encounter, has_the_policys_shape
from ascend_hil.recipe.job import Job, Settings
from ascend_hil.recipe.layout import axes_of, ranks_of, require_possible
from ascend_hil.recipe.roles import BACKENDS, Role, policy_of, roles_of
from ascend_hil.recipe.shapes import Shape
from ascend_hil.text import count

_STACK = ("verl", "transformers")
_MEGATRON = ("megatron-core", "megatron-bridge")


def read(job: Job, catalogue: Catalogue) -> Answer:
    policy = policy_of(job)
    versions = {subject.name: subject.version for subject in catalogue.subjects}
    named = [name for name in (*_STACK, *_MEGATRON * (policy.backend == "megatron")) if name in versions]
    answer = Answer(
        f"{catalogue.shape.name}, {job.trainer.upper()} on {policy.backend}",
        ", ".join(f"{name} {versions[name]}" for name in named),
    )
    if obstacle := _obstacle(policy, set(versions)):
        answer.verdict, answer.why = Verdict.CANNOT_CHECK, [obstacle]
        return answer
    for role in roles_of(job):
        if has_the_policys_shape(role):
            require_possible(role, catalogue.shape)
        else:
            answer.not_checked.append("the critic's defects, as it is another model")
    answer.job += f", {_layout(policy, catalogue.shape)}"
    met = catalogue.met_by(job)
    answer.defects = [_described(job, each) for each in met]
    if certain := [each for each in met if not each.only_with]:
        answer.verdict = Verdict.WRONG
        answer.change = overrides(job, remedy_for(certain))
    _class_options(job, answer)
    return answer


def remedy_for(encounters: Sequence[Encounter], choice: int = 0) -> Settings:
    """One remedy for each: that of this number, or its last."""
    chosen = [each.remedies[min(choice, len(each.remedies) - 1)] for each in encounters if each.remedies]
    return {key: value for remedy in chosen for key, value in remedy.items()}


def overrides(job: Job, settings: Settings) -> list[str]:
    return [job.override(key, value) for key, value in settings.items()]


def describe_axes(axes: dict[str, int]) -> str:
    """FSDP's shards go without saying, unless there are replicas too."""
    shown = {name: size for name, size in axes.items() if size > 1 and (name != "shards" or axes["replicas"] > 1)}
    return " ".join(f"{name}={size}" for name, size in shown.items()) or "no parallelism"


def _obstacle(policy: Role, installed: set[str]) -> str | None:
    if policy.backend not in BACKENDS:
        return f"We cannot check the engine {policy.backend}. We can check {', '.join(BACKENDS)}."
    if policy.backend != "megatron":
        return None
    if lacking := [name for name in _MEGATRON if name not in installed]:
        return f"This stack has no {' and no '.join(lacking)}. Run this where the job will run."
    if policy.get("engine.vanilla_mbridge") or not policy.get("engine.use_mbridge", True):
        wanted = overrides(
            policy.job, {policy.key("engine.use_mbridge"): True, policy.key("engine.vanilla_mbridge"): False}
        )
        return f"We can check Megatron only with Megatron-Bridge, as Qwen3.5 on Ascend needs: {' '.join(wanted)}"
    return None


def _layout(policy: Role, shape: Shape) -> str:
    assumed = policy.name == "sft" and "trainer.n_gpus_per_node" not in policy.job.settings
    devices = count(ranks_of(policy), "device") + " assumed" * assumed
    return f"{devices} ({describe_axes(axes_of(policy, shape))})"


def _described(job: Job, encounter: Encounter) -> MetDefect:
    defect, avoid = encounter.defect, tuple(overrides(job, remedy_for([encounter])))
    return MetDefect(defect.id, defect.title, encounter.only_with, avoid, defect.workaround)


def _class_options(job: Job, answer: Answer) -> None:
    for key in job.settings:
        option = load_options().find(key)
        if option is None:
            answer.uncovered[key] = "No check knows it"
        elif option.coverage is Coverage.NOT_COVERED:
            answer.uncovered[key] = option.reason
        elif option.coverage is Coverage.IGNORED:
            answer.ignored[key] = f"known defect {option.reason}"
        elif option.coverage is Coverage.NO_EFFECT and option.section != "job":  # a run's name needs no mention
            answer.ignored[key] = option.reason
