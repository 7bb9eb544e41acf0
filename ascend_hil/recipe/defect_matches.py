"""The known defects and harmful variables that a job meets on a stack, and the overrides that avoid them."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

from ascend_hil.defects import KnownDefect
from ascend_hil.defects.triggers import Facts, Trigger
from ascend_hil.doctor.variables import Harm, harms
from ascend_hil.files import MIB
from ascend_hil.models.checkpoint import Checkpoint
from ascend_hil.models.info import ModelInfo
from ascend_hil.node.generations import GENERATIONS, OTHER
from ascend_hil.recipe.job import JobConfig, Settings
from ascend_hil.recipe.layout import Perhaps, axes_of, ranks_of, uneven_shards
from ascend_hil.recipe.preconditions import longest_sequence
from ascend_hil.recipe.roles import Role, policy_of, roles_of
from ascend_hil.record.model import Subject

_ROLE_FACTS = ("backend", "lora_rank", "saves", "batches_sequences")
_AXES = ("dp", "tp", "pp", "cp", "ep", "etp", "ulysses", "shards", "replicas")


@dataclass(frozen=True)
class DefectMatch:
    defect: KnownDefect
    only_with: str  # empty where it is certain
    remedies: tuple[Settings, ...]  # each is enough; those that bring no other defect come first


@dataclass(frozen=True)
class Catalogue:
    """The defects, the stack and the model: what stays the same while a job's options change."""

    defects: Sequence[KnownDefect]
    subjects: Sequence[Subject]
    shape: ModelInfo
    generation: str = OTHER  # also where the node cannot be read
    critic: ModelInfo | None = None  # None for one like the policy
    weights: Checkpoint | None = None  # the policy's, where the user has given them

    def shape_of(self, role: Role) -> ModelInfo:
        return self.critic if self.critic and role.name == "critic" else self.shape

    def met_by(self, job: JobConfig) -> list[DefectMatch]:
        found, certain = self._matches(job), self.certain_in(job)

        def new_defects(remedy: Settings) -> int:
            return len(self.certain_in(job.with_settings(remedy)) - certain)

        return [DefectMatch(it.defect, it.only_with, tuple(sorted(it.remedies, key=new_defects))) for it in found]

    def certain_in(self, job: JobConfig) -> set[str]:
        return {each.defect.id for each in self._matches(job) if not each.only_with}

    def _matches(self, job: JobConfig) -> list[DefectMatch]:
        facts: list[tuple[Role, Facts]] = [
            (role, cache(partial(fact, role, self.shape_of(role)))) for role in roles_of(job)
        ]
        return [found for defect, present in self._possible if (found := self._match(defect, present, facts))]

    @cached_property
    def _possible(self) -> list[tuple[KnownDefect, bool | None]]:
        """Those that this stack has, with None where its versions cannot tell."""
        found = ((each, each.present_where_installed(self.subjects)) for each in self.defects if each.triggers)
        return [(defect, present) for defect, present in found if present is not False]

    def _match(self, defect: KnownDefect, present: bool | None, facts: list[tuple[Role, Facts]]) -> DefectMatch | None:
        triggers = [each for each in defect.triggers if self.generation in (OTHER, *each.generations)]
        met = [(role, _with_uncertain_facts(it, role, own)) for role, own in facts for it in triggers if it.holds(own)]
        met = [(role, trigger) for role, trigger in met if not trigger.only_with] or met
        if not met:
            return None
        ways = [
            [
                {role.key(name): value for name, value in way.items()}
                for way in it.remedies(partial(fact, role, self.shape_of(role)))
            ]
            for role, it in met
        ]
        remedies = [_changes(facts[0][0].job, parts) for parts in zip(*ways, strict=False)]  # a part for each role
        trigger = met[0][1]
        unsure = [trigger.only_with]
        if self.generation == OTHER and trigger.generations != GENERATIONS:
            unsure.append("an " + " or ".join(map(str.upper, trigger.generations)))
        if not present:
            unsure.append("an affected version")
        return DefectMatch(defect, " and ".join(filter(None, unsure)), tuple(filter(None, remedies)))


def remedy_for(matches: Sequence[DefectMatch], choice: int = 0) -> Settings:
    """The remedies of all matches together. From each it takes the one numbered `choice`, or else the last."""
    chosen = [each.remedies[min(choice, len(each.remedies) - 1)] for each in matches if each.remedies]
    return {key: value for remedy in chosen for key, value in remedy.items()}


def fact(role: Role, shape: ModelInfo, name: str) -> Any:
    """What a name in a defect's conditions stands for."""
    if name.startswith("shape."):
        return getattr(shape, name.removeprefix("shape."))
    if name in _ROLE_FACTS:
        return getattr(role, name)
    if name in _AXES:
        return axes_of(role, shape).get(name, 1)
    derived = {
        "role": lambda: role.name,
        "entry": lambda: role.job.entry,
        "trains": lambda: role.name != "ref",
        "ranks": lambda: ranks_of(role),
        "micro_batches": lambda: _micro_batches(role, shape),
        "square_experts": lambda: bool(square_expert_halves(role, shape)),
        "embedding_over_bucket": lambda: _embedding_over_bucket(role, shape),
        "uneven_shards": lambda: uneven_shards(role, shape),
        "outgrows_the_window": lambda: outgrows_the_window(role.job, shape),
    }
    if "." not in name:
        return derived[name]()
    return role.get(name)


def square_expert_halves(role: Role, shape: ModelInfo) -> int:
    """An expert's size on a rank of the rollout, in halves of the hidden size, or 0 unless a matrix is then square.

    At 1, gate and up together are square. At 2, down is. TP and DP cut each expert, unless EP is on.
    """
    ranks = role.size("rollout.tensor_model_parallel_size") * role.size("rollout.data_parallel_size")
    parts = 1 if role.size("rollout.expert_parallel_size") > 1 else ranks
    return {shape.hidden * parts: 1, 2 * shape.hidden * parts: 2}.get(2 * shape.expert_size, 0)


def outgrows_the_window(job: JobConfig, shape: ModelInfo) -> bool:
    return 0 < shape.window < longest_sequence(job)


def _has_vllm(policy: Role) -> bool:
    return policy.name == "actor" and policy.get("rollout.name") == "vllm"


def _sleeps(policy: Role) -> bool:
    return _has_vllm(policy) and bool(policy.get("rollout.enable_sleep_mode", True))


def _captures_graphs(policy: Role) -> bool:
    return _has_vllm(policy) and not policy.get("rollout.enforce_eager")


# `doctor` sees no job, so it warns of each. A variable that is not listed here harms every job.
_HARMFUL_ONLY_IF: dict[str, Callable[[Role], bool]] = {
    "PYTORCH_NPU_ALLOC_CONF": _sleeps,
    "VLLM_ASCEND_ENABLE_NZ": _has_vllm,
    "VLLM_ATTENTION_BACKEND": _has_vllm,
    "ASCEND_LAUNCH_BLOCKING": _captures_graphs,
    "TASK_QUEUE_ENABLE": _captures_graphs,
    "VLLM_ASCEND_TASK_QUEUE_ENABLE": _captures_graphs,
}


def harms_to(job: JobConfig, variables: Mapping[str, str], generation: str) -> Iterator[tuple[str, Harm]]:
    """The entries of `doctor`'s table that apply to this job, each with its variable as NAME=value."""
    for harm in harms():
        found = re.search(harm.value, variables.get(harm.name, ""))
        if not found or variables.get(harm.unless) or generation in harm.not_on:
            continue
        if harm.name not in _HARMFUL_ONLY_IF or _HARMFUL_ONLY_IF[harm.name](policy_of(job)):
            yield f"{harm.name}={found[0]}", harm


def _with_uncertain_facts(trigger: Trigger, role: Role, facts: Facts) -> Trigger:
    doubts = [each.only_with for each in map(facts, trigger.facts) if isinstance(each, Perhaps)]
    if role.uses_legacy_bridge and "backend" in trigger.facts:  # each was seen with Megatron-Bridge
        doubts.append("an mbridge that does the same")
    return replace(trigger, only_with=" and ".join(filter(None, [trigger.only_with, *doubts])))


def _embedding_over_bucket(role: Role, shape: ModelInfo) -> bool:
    """Even in bf16, at two bytes for each element."""
    bucket = role.get("rollout.checkpoint_engine.update_weights_bucket_megabytes")
    return isinstance(bucket, int) and 2 * shape.vocabulary * shape.hidden > bucket * MIB


def _micro_batches(role: Role, shape: ModelInfo) -> int | None:
    """On a rank, in one update. None where the lengths of the sequences decide."""
    if role.batches_by_tokens or role.get("batch.micro") is None:
        return None
    if role.name == "sft":
        sequences = role.size("data.train_batch_size")
    else:
        sequences = role.size("own.ppo_mini_batch_size") * role.size("rollout.n")
    return math.ceil(sequences / (axes_of(role, shape)["dp"] * role.size("batch.micro")))


def _changes(job: JobConfig, parts: Sequence[Settings]) -> Settings:
    """A key that inherits an earlier role's change is left alone: setting it would empty the inherited table."""
    changes: dict[str, Any] = {}
    for part in parts:
        changed = job.with_settings(changes) if changes else job
        changes |= {key: value for key, value in part.items() if changed.get(key) != value}
    return changes
