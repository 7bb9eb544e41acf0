"""The stages where weights leave the trainer: the sync, and the checkpoint."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ascend_hil.job.readings import StageError, largest, measured
from ascend_hil.job.record import Record, Sync
from ascend_hil.job.replay import Learner
from ascend_hil.ranks import Rank
from ascend_hil.training import limits, reference_export
from ascend_hil.training.compare import same_tensors
from ascend_hil.training.spec import merged
from ascend_hil.training.trace import LOG_PROBS, digest


def sync(record: Record, actor: Learner, version: int) -> Iterator[StageError]:
    """The light engine holds the nearest number in bf16. verl may round an adapter, and its product, first."""
    config, rollout = record.config, record.config["actor_rollout_ref"]["rollout"]
    if rollout["name"] != "light":
        return
    syncs = [each for each in record.all(Sync) if each.version == version]
    devices = rollout["n_gpus_per_node"] if rollout["nnodes"] else config["trainer"]["n_gpus_per_node"]
    missing = devices // rollout["tensor_model_parallel_size"] - len({each.replica for each in syncs})
    yield StageError("sync", version, "engines that got no weights", max(missing, 0))
    wanted, lora = actor.weights, actor.network.spec.lora
    slack = {name: np.abs(np.spacing(each)) * 2**15 for name, each in wanted.items()}
    if lora:
        sizes = merged({name: np.abs(each) for name, each in wanted.items()}, lora.alpha / lora.rank)
        wanted = merged(wanted, lora.alpha / lora.rank)
        slack = {name: 1.5 * limits.ROUNDING["bf16"] * each for name, each in sizes.items()}
    wrong = [
        name
        for each in syncs
        for name, found in each.weights.items()
        if not (np.abs(found - wanted[name]) <= slack[name]).all()
    ]
    yield StageError("sync", version, "weights that an engine holds wrongly", len(wrong), where=next(iter(wrong), ""))


def checkpoints(record: Record, saved: Sequence[int], kept: int | None) -> Iterator[StageError]:
    """`saved` are the steps that should have been, and `kept` is how many of them stay."""
    found = {int(path.split("/")[1].rpartition("_")[2]) for path in record.files if _is_of_the_actor(path)}
    wanted = set(saved[-kept:] if kept else saved)
    yield StageError("checkpoint", max(saved, default=0), "steps that are saved or kept wrongly", len(found ^ wanted))
    if saved:
        latest = record.files.get("checkpoints/latest_checkpointed_iteration.txt", b"").decode()
        yield StageError("checkpoint", saved[-1], "the latest step is noted wrongly", latest != str(saved[-1]))


def _is_of_the_actor(path: str) -> bool:
    parts = path.split("/")
    return parts[0] == "checkpoints" and len(parts) > 2 and parts[2] not in ("critic", "data.pt", "transfer_queue")


def saved_model(rank: Rank, record: Record, actor: Learner, step: int, options: dict[str, Any]) -> Iterator[StageError]:
    """As its user would load it. `options` is the actor's section for checkpoints."""
    if "hf_model" not in options["save_contents"]:
        return
    folder = rank.folder / "saved"
    for path, content in record.files.items():
        if f"global_step_{step}/" in path and "huggingface/" in path and _is_of_the_actor(path):
            (file := folder / path.partition("huggingface/")[2]).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
    loaded = reference_export.load(rank, actor.network.spec, folder)
    where = next(iter(loaded.missing), "")
    yield StageError("checkpoint", step, "tensors that the saved hf_model lacks", len(loaded.missing), where=where)
    wanted = {name: digest(each) for name, each in actor.weights.items() if not name.startswith("mtp.")}
    what, limit = "error in the saved hf_model", limits.ROUNDING["bf16"]
    yield measured("checkpoint", step, what, lambda it: same_tensors(it, what, loaded.trace.initial, wanted, limit))
    (folder / "config.json").write_text(json.dumps(actor.network.spec.model.config))
    found, right = (
        it.trace.steps[0].tokens[LOG_PROBS] for it in (loaded, reference_export.load(rank, actor.network.spec, folder))
    )
    error = largest(np.concatenate([found[index] - right[index] for index in right]))
    yield StageError("checkpoint", step, "error in a log-prob that the saved config brings", error, limits.TOKENS.fp32)
