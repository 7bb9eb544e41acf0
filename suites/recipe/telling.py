"""Puts into words what the run has changed, checked and left out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ascend_hil.evidence import Measure
from ascend_hil.recipe.job import Job, spelt
from ascend_hil.recipe.reading import describe_axes
from ascend_hil.recipe.roles import needs_reference, policy_of, roles_of
from ascend_hil.recipe.shapes import Shape
from ascend_hil.record.describe import describe_breach
from ascend_hil.text import count
from suites.recipe.set_aside import set_aside
from suites.recipe.shrinking import SmallJob
from suites.recipe.trials import resumes, saved_parts
from suites.training.models import Tiny


def changes(smalls: Sequence[SmallJob]) -> Iterator[str]:
    recipe, policy = smalls[0].recipe, smalls[0].policy
    assert isinstance(recipe.model, Tiny)
    yield f"to a {recipe.model.name}, {'tied' if recipe.model.tied else 'untied'}, in {recipe.precision}"
    yield ", then ".join(f"{count(small.ranks, 'device')} ({describe_axes(small.axes)})" for small in smalls)
    size = f"{policy.get('batch.tokens')} tokens" if policy.get("batch.dynamic") else policy.get("batch.micro")
    yield f"one update from {len(recipe.lengths)} sequences, in micro-batches of {size}"
    numbers = ["learning rate", "Adam's epsilon", *["clip ratios", "loss weights"] * bool(recipe.ppo)]
    yield f"our own {', '.join([*numbers, *['LoRA rank'] * bool(recipe.lora)])}"


def changed_options(whole: Job, small: SmallJob) -> str:
    """All of them, for the record."""
    changed = {key: value for key, value in small.job.settings.items() if whole.get(key) != value}
    return ", ".join(f"{key}={spelt(value)}" for key, value in changed.items())


def checked(small: SmallJob) -> Iterator[str]:
    yield f"log-probs, loss, gradients and weights of {count(small.recipe.steps, 'step')}"
    if small.reference_policy:
        yield "the reference policy"
    yield "the export"
    if parts := saved_parts(small):
        yield f"saving {', '.join(parts)}{', and loading that' if resumes(small) else ''}"


def not_checked(job: Job, shape: Shape, small: SmallJob) -> Iterator[str]:
    by_reason = defaultdict(list)
    for key, reason in set_aside(job).items():
        by_reason[reason].append(key.removeprefix("actor_rollout_ref."))
    yield from (f"{', '.join(keys)} ({reason}; verl's default ran)" for reason, keys in by_reason.items())
    if any(role.name == "critic" for role in roles_of(job)):
        yield "the critic's training"
    if needs_reference(job) and not small.reference_policy:
        yield "the reference policy"
    if job.get("distillation.enabled"):
        yield "distillation"
    if shape.experts and small.recipe.model.config["text_config"]["num_experts_per_tok"] == 4:
        yield "the choice of experts, and its balance loss"
    if policy_of(job).get("model.mtp.enable") and not small.recipe.mtp:
        yield "MTP"
    if policy_of(job).get("trainer.use_v1") and not small.policy.get("trainer.use_v1"):
        yield "the V1 trainer's batches (the older trainer's ran)"
    yield "images, your data, " + "rewards, advantages, " * (job.trainer == "ppo") + "memory and speed"


def worst_breach(measure: Measure) -> str | None:
    """The first is the nearest to its cause. Later ones mostly follow from it."""
    over = [each for each in measure.measurements if not each.within_limit]
    if not over:
        return None
    return describe_breach(over[0]) + (f" (and {len(over) - 1} more in the report)" if len(over) > 1 else "")
