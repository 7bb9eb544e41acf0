"""Holds a job's environment variables to the table that `doctor` uses."""

import re
from collections.abc import Callable, Iterator, Mapping

from ascend_hil.doctor.variables import Harm, harms
from ascend_hil.recipe.job import WITHHELD, JobConfig
from ascend_hil.recipe.roles import Role, policy_of


def _has_vllm(policy: Role) -> bool:
    return policy.name == "actor" and policy.get("rollout.name") == "vllm"


def _sleeps(policy: Role) -> bool:
    return _has_vllm(policy) and bool(policy.get("rollout.enable_sleep_mode", True))


def _captures_graphs(policy: Role) -> bool:
    return _has_vllm(policy) and not policy.get("rollout.enforce_eager")


# `doctor` sees no job, so it warns of each. A variable that is not listed here harms every job.
_HARMS_ONLY: dict[str, Callable[[Role], bool]] = {
    "PYTORCH_NPU_ALLOC_CONF": _sleeps,
    "VLLM_ASCEND_ENABLE_NZ": _has_vllm,
    "VLLM_ATTENTION_BACKEND": _has_vllm,
    "ASCEND_LAUNCH_BLOCKING": _captures_graphs,
    "TASK_QUEUE_ENABLE": _captures_graphs,
    "VLLM_ASCEND_TASK_QUEUE_ENABLE": _captures_graphs,
}


def harmless_variable(name: str, value: str, environment: Mapping[str, str]) -> str | None:
    """What may be kept of its value. None where the run has the same value by itself."""
    own = [harm for harm in harms() if harm.name == name]
    if found := next(filter(None, (re.search(harm.value, value) for harm in own)), None):
        return found[0]
    if own and re.fullmatch("[0-9]", value):
        return value
    return None if environment.get(name) == value else WITHHELD


def harms_to(job: JobConfig, variables: Mapping[str, str], generation: str) -> Iterator[tuple[str, Harm]]:
    """Each with its variable, as NAME=value."""
    for harm in harms():
        found = re.search(harm.value, variables.get(harm.name, ""))
        if not found or variables.get(harm.unless) or generation in harm.not_on:
            continue
        if harm.name not in _HARMS_ONLY or _HARMS_ONLY[harm.name](policy_of(job)):
            yield f"{harm.name}={found[0]}", harm
