"""Folds a job's parallel axes onto a few devices. Each axis above 1 becomes 2, in one launch or another."""

import math
from collections.abc import Iterator
from itertools import product

from ascend_hil.recipe.encounters import Catalogue
from ascend_hil.recipe.job import JobConfig, Settings
from ascend_hil.recipe.layout import MEGATRON_AXES, ULYSSES, VIRTUAL_STAGES, Axes, axes_of
from ascend_hil.recipe.roles import Role, policy_of, roles_of

# MindSpeed reads its own copy of this size.
_COPY_OF_CP = "engine.override_transformer_config.context_parallel_size"


def layouts(job: JobConfig, catalogue: Catalogue, devices: int) -> list[Axes]:
    """Few launches that show each axis. None meets a defect that the whole job avoids, as TP without EP would."""
    whole, own = axes_of(policy_of(job), catalogue.shape), catalogue.certain_in(job)
    candidates = sorted(_foldings(whole, devices), key=lambda axes: (-len(_above_1(axes)), ranks_in(axes)))
    fair = [axes for axes in candidates if catalogue.certain_in(folded(job, axes)) <= own]
    chosen: list[Axes] = []
    missing = _above_1(whole)
    while True:
        best = max(fair or candidates, key=lambda axes: len(_above_1(axes) & missing))
        if chosen and not _above_1(best) & missing:
            return chosen
        chosen.append(best)
        missing -= _above_1(best)


def left_out(whole: Axes, chosen: list[Axes]) -> list[str]:
    return [name for name in whole if whole[name] > 1 and all(axes[name] == 1 for axes in chosen)]


def ranks_in(axes: Axes) -> int:
    return math.prod(axes.get(name, 1) for name in ("dp", "tp", "pp", "cp", "ulysses"))


def folded(job: JobConfig, axes: Axes) -> JobConfig:
    settings = {"trainer.nnodes": 1, "trainer.n_gpus_per_node": ranks_in(axes)}
    for role in roles_of(job):
        settings |= {role.key(name): size for name, size in _sizes(role, axes).items()}
    return job.with_settings(settings)


def _foldings(whole: Axes, devices: int) -> Iterator[Axes]:
    choices: dict[str, tuple[int, ...]] = {name: (1, 2) if size > 1 else (1,) for name, size in whole.items()}
    if "shards" in whole and whole["dp"] > 1:  # shards and replicas take four
        choices["dp"] = (1, 2, 4)
    if "shards" in whole and whole["replicas"] == 1:
        choices["shards"] = (1, 2, 4)
    for sizes in product(*choices.values()):
        axes = dict(zip(whole, sizes, strict=True))
        if ranks_in(axes) <= devices and _fits(axes):
            yield axes


def _fits(axes: Axes) -> bool:
    if "shards" in axes:
        return axes["shards"] * axes["replicas"] == ranks_in(axes)
    return (ranks_in(axes) // axes["pp"]) % (axes.get("ep", 1) * axes.get("etp", 1)) == 0


def _above_1(axes: Axes) -> set[str]:
    return {name for name, size in axes.items() if size > 1}


def _sizes(role: Role, axes: Axes) -> Settings:
    """A size that is 1 or left to verl stays so."""
    if role.backend == "megatron":
        wanted = {key: axes.get(name, 1) for name, key in MEGATRON_AXES.items()} | {_COPY_OF_CP: axes.get("cp", 1)}
        sizes: dict[str, int | None] = {key: size for key, size in wanted.items() if role.size(key) > 1}
        if role.get(MEGATRON_AXES["etp"]) is None and axes.get("etp") == 1 < axes["tp"]:  # it would follow TP
            sizes[MEGATRON_AXES["etp"]] = 1
        if role.size(VIRTUAL_STAGES) > 1:
            sizes[VIRTUAL_STAGES] = 2 if axes.get("pp", 1) > 1 else None
        return sizes
    shards = {"engine.fsdp_size": axes.get("shards", -1)} if role.number("engine.fsdp_size") > 1 else {}
    return shards | {key: axes.get("ulysses", 1) for key in ULYSSES if role.size(key) > 1}
