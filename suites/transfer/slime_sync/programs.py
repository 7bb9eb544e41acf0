"""The rank programs of the slime checks. Ranks 0 and 1 train, and the others belong to engines."""

import argparse
import contextlib
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import torch.distributed as dist

from ascend_hil.checks import Rank
from ascend_hil.integrity import Finding, Seeded, verify
from ascend_hil.subjects import slime
from ascend_hil.training.load import Load
from suites.transfer.pacing import before_each_call
from suites.transfer.slime_sync import actors, shards, weights
from suites.transfer.slime_sync.engine import HOOK, SlimeEngine, write_checkpoint
from suites.transfer.slime_sync.jobs import BUFFER_BYTES, TRAINERS, Plan, SlimeJob, SlimeSync, Split
from suites.transfer.slime_sync.shards import layout

slime.load(layout, layout.layer_offset)
for _step in weights.STEPS:  # once, before ranks are forked
    weights.at_step(_step)

_MODEL = {
    "num_experts": weights.EXPERTS,
    "vocab_size": weights.VOCABULARY,
    "hidden_size": weights.HIDDEN,
    "kv_channels": weights.HEAD,
    "num_attention_heads": weights.HEADS,
    "num_query_groups": weights.GROUPS,
    "q_lora_rank": None,
}


def rejections(rank: Rank, commands: Sequence[Sequence[str]]) -> list[str | None]:
    """Why slime rejects each list of flags, or None where it accepts it."""

    def rejection(flags: Sequence[str]) -> str | None:
        try:
            slime.validated(flags)
        except (ValueError, AssertionError, argparse.ArgumentError) as error:
            return str(error)
        return None

    return list(map(rejection, commands))


def run_jobs(rank: Rank, plan: Plan) -> dict[str, list[SlimeSync]]:
    slime.use_npu()
    for job in plan.jobs:
        slime.updater_class(job.mode, job.transport)  # so that a missing package raises on every rank
    if rank.index >= TRAINERS:
        _serve(rank, plan)
        return {}
    _join_trainers(rank, plan.split)
    if rank.index == 0:
        write_checkpoint(rank.folder / "base")
    client = actors.EngineClient(rank)
    with patch("ray.get", actors.get), patch("ray._private.services.get_node_ip_address", lambda: "127.0.0.1"):
        syncs = {job.name: list(_train(rank, plan, job, client)) for job in plan.jobs}
    client.close()
    return syncs


def _workers(plan: Plan) -> list[range]:
    starts = itertools.accumulate(plan.engine_sizes, initial=TRAINERS)
    return [range(start, stop) for start, stop in itertools.pairwise(starts)]


def _serve(rank: Rank, plan: Plan) -> None:
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)  # torch wants a default group
    place = next(workers.index(rank.index) for workers in _workers(plan) if rank.index in workers)
    engines: list[SlimeEngine] = []  # one for each job

    def answer(method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "start":
            return engines.append(SlimeEngine(rank.index, place, *args))
        engines[-1].calls.append(method)
        return getattr(engines[-1], method)(*args, **kwargs)

    actors.serve(rank, answer)


def _join_trainers(rank: Rank, split: Split) -> None:
    from slime.utils.distributed_utils import init_gloo_group

    dist.init_process_group("hccl", os.environ["DIST_INIT_METHOD"], rank=rank.index, world_size=TRAINERS)
    init_gloo_group()
    layout.arrange(split)


def _barrier() -> None:
    from slime.utils.distributed_utils import get_gloo_group

    dist.barrier(group=get_gloo_group())


def _arguments(folder: Path, job: SlimeJob) -> Any:
    flags = [
        f"--update-weight-mode={job.mode}",
        f"--update-weight-transport={job.transport}",
        f"--update-weight-buffer-size={BUFFER_BYTES}",
        f"--update-weight-disk-dir={folder / 'shared' / (job.shared_dir_of or job.name)}",
        f"--hf-checkpoint={folder / 'base'}",
        f"--custom-update-weight-post-write-path={HOOK}",
    ]
    if job.pulls:
        flags.append(f"--update-weight-local-checkpoint-dir={folder / 'local' / (job.local_dir_of or job.name)}")
    args = slime.validated([*flags, *job.flags])
    vars(args).update(_MODEL, damage=job.damage, hooked=[], published=None)
    return args


def _train(rank: Rank, plan: Plan, job: SlimeJob, client: actors.EngineClient) -> Iterator[SlimeSync]:
    args, engines = _arguments(rank.folder, job), [actors.EngineHandle(client, workers) for workers in _workers(plan)]
    if rank.index == 0:
        actors.get([engine.start.remote(job, args) for engine in engines])
    _barrier()
    model = [shards.PipelineStage(tensors) for tensors in shards.stages_at(job.steps[0])]
    updater = slime.updater_class(job.mode, job.transport)(
        args, model, None, model_name="qwen3_5moeconfig", quantization_config=job.quantization
    )
    lock = actors.local_actor(acquire=client.lock.acquire, release=client.lock.release)
    update = _driver(args, updater, engines, lock).update_weights if rank.index == 0 else updater.update_weights
    for round, step in enumerate(job.steps, start=1):
        if round == 1 or (job.reconnects and round == len(job.steps)):
            for turn in range(TRAINERS):  # an engine joins one group at a time
                if turn == rank.index:
                    updater.connect_rollout_engines(engines, lock, engine_gpu_counts=plan.engine_sizes)
                _barrier()
        for stage, tensors in zip(model, shards.stages_at(step), strict=True):
            stage.tensors = tensors
        args.hooked, args.published = [], None
        with _second_stage_first(rank, f"{job.name}-{round}", plan.split == "pp" and job.transport == "nccl"):
            update()
        assert not client.unawaited, f"the sync ended without waiting for {', '.join(client.unawaited.values())}"
        assert not client.lock.held, "the sync ended with the engines' lock held"
        _barrier()
        reports = actors.get([engine.report.remote(step, round) for engine in engines]) if rank.index == 0 else []
        left = sorted(path.name for path in Path(args.update_weight_disk_dir).glob("*"))
        hooked = [folder.name for folder in args.hooked]
        yield SlimeSync(
            [served for each in reports for served in each], updater.pop_metrics(), args.published, hooked, left
        )
        _barrier()
    updater.disconnect_rollout_engines()
    _barrier()


def _second_stage_first(rank: Rank, event: str, wanted: bool) -> contextlib.AbstractContextManager[Any]:
    """Rank 0, which pauses the engines, starts only when the other stage has come to a barrier."""
    if wanted and rank.index == 1:
        return before_each_call(dist, "barrier", lambda *_: rank.post(event))
    if wanted:
        rank.wait(event)
    return contextlib.nullcontext()


def _driver(args: Any, updater: Any, engines: list[actors.EngineHandle], lock: Any) -> Any:
    """slime's own RayTrainGroup, which is what reloads the engines after a full sync over disk."""
    from slime.ray.actor_group import RayTrainGroup

    group = RayTrainGroup(args, num_nodes=1, num_gpus_per_node=TRAINERS, pg=None)
    group._actor_handlers = [actors.local_actor(update_weights=updater.update_weights)]
    group._rollout_manager = actors.local_actor(get_updatable_engines_and_lock=lambda: (engines, lock))
    return group


def gather_stacked_experts(rank: Rank) -> dict[str, list[Finding]]:
    """Split each matrix of three dimensions (expert, output, input) over the ranks, and have slime gather it."""
    from slime.backends.megatron_utils.update_weight.common import all_gather_param

    _join_trainers(rank, "tp-etp")
    findings = {}
    for matrix in ("linear_fc1", "linear_fc2"):
        name, whole = f"mlp.experts.{matrix}.weight", Seeded("bfloat16", (2, 4, 6), matrix)
        shard = whole.tensor().chunk(TRAINERS, 2)[rank.index].contiguous().to("npu")
        shard.tensor_model_parallel, shard.partition_dim, shard.partition_stride = True, 2, 1
        gathered = {name: all_gather_param(name, shard)}
        findings[matrix] = verify({name: whole}, gathered, rank=rank.index)
        # The known error takes the two experts for a gate half and an up half, and joins them along the input axis.
        findings[f"{matrix} with the known error"] = verify({name: torch.cat(whole.tensor().chunk(2), 2)}, gathered)
    return findings


def gather_in_the_background(rank: Rank) -> list[Finding]:
    """As slime does for a colocated engine, behind a busy stream."""
    from slime.backends.megatron_utils.update_weight.common import all_gather_params_async

    _join_trainers(rank, "tp-etp")
    name, whole = "self_attention.linear_proj.weight", Seeded("bfloat16", (4, 6), "projection")
    shard = whole.tensor().chunk(TRAINERS, 1)[rank.index].contiguous().to("npu")
    shard.tensor_model_parallel, shard.partition_dim = True, 1
    Load().add()
    [gathered] = all_gather_params_async([(argparse.Namespace(name=name), shard)])
    return verify({name: whole}, {name: gathered}, rank=rank.index)


def back_up_and_restore(rank: Rank) -> list[Finding]:
    """As slime switches between the actor's weights and older ones. The host uses each backup at once."""
    from slime.utils.tensor_backper import TensorBackuper

    slime.use_npu()
    load, first, second = Load(), *(Seeded("bfloat16", (4, 6), seed) for seed in ("first", "second"))
    weight, replacement = first.tensor().to("npu"), second.tensor().to("npu")
    backups = TensorBackuper.create(lambda: [("weight", weight)], single_tag=None)
    for tag in ("old", "actor"):
        load.add()
        backups.backup(tag)
        weight.copy_(replacement)
    load.add()
    backups.restore("old")
    backups.copy(src_tag="actor", dst_tag="old")
    copied = backups.get("old")["weight"].clone()
    load.add()
    backups.backup("actor")
    found = {"copied": copied, "restored": backups.get("actor")["weight"].clone()}
    return verify({"copied": second, "restored": first}, found)
