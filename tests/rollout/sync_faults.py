"""Loaded into vLLM's workers after verl_job. It replays a sync with each fault, and notes what stopped it."""

import json
import os
import re
from pathlib import Path
from unittest.mock import patch

from ascend_hil.integrity import WeightsDiffer
from ascend_hil.integrity.observer import after_import


def changed(pattern, change):
    return lambda weights: [(name, change(each) if re.search(pattern, name) else each) for name, each in weights]


def dropped(pattern):
    return lambda weights: [(name, each) for name, each in weights if not re.search(pattern, name)]


def swapped(one, other):
    names = {one: other, other: one}
    return lambda weights: [(re.sub(f"{one}|{other}", lambda m: names[m[0]], name), each) for name, each in weights]


def last_row_zeroed(tensor):
    tensor[-1] = 0  # under tensor parallelism, only the last rank uses it
    return tensor


BEFORE_THE_LOADER = {
    "down_proj zeroed": changed("down_proj", lambda each: each.zero_()),
    "the last row or expert of up_proj zeroed": changed("up_proj", last_row_zeroed),
    "k_proj dropped": dropped("k_proj"),
    "in_proj_z or v_proj dropped": dropped("in_proj_z|v_proj"),
    "k_proj and v_proj swapped": swapped("k_proj", "v_proj"),
    "the loader is never called": dropped(""),
}
# The loader gets these, and does not write them.
IGNORED_PARTS = {"k": ("k",), "z": (3,), "up or a": (1,), "an expert's up": ("w3",)}


def ignoring(model, part):
    """Patches for the loaders of the parameters."""
    for parameter in model.parameters():
        if load := getattr(parameter, "weight_loader", None):

            def weight_loader(*args, load=load, **options):
                shard = options.get("shard_id", args[-1] if isinstance(args[-1], int | str) else None)
                return True if shard in part and options.get("expert_id", 0) % 2 == 0 else load(*args, **options)

            yield parameter, load, weight_loader


def plant(utils):
    from verl.workers.rollout.vllm_rollout.bucketed_weight_transfer import BucketedWeightReceiver

    extension = utils.vLLMColocateWorkerExtension
    update, load, receive = (
        extension.update_weights_from_ipc,
        extension._update_weights,
        BucketedWeightReceiver.receive_weights,
    )

    def update_with_faults(worker, **options):
        buckets, adapts = [], bool(options.get("peft_config") and options.get("base_sync_done"))

        def record(receiver, handle):
            def keep(bucket, last):
                buckets.append(([(name, each.clone()) for name, each in bucket], last))
                handle(bucket, last)

            receive(receiver, keep)

        def replay(fault=list, part=()):
            def again(receiver, handle):
                for bucket, last in buckets:
                    handle([(name, each.clone()) for name, each in bucket], last)

            def faulty(worker, weights, **more):
                loaders = list(ignoring(worker.model_runner.get_model(), part))
                for parameter, _, planted in loaders:
                    parameter.weight_loader = planted
                if weights := fault(weights):
                    load(worker, weights, **more)
                for parameter, own, _ in loaders:
                    parameter.weight_loader = own

            with (
                patch.object(BucketedWeightReceiver, "receive_weights", again),
                patch.object(extension, "_update_weights", faulty),
            ):
                try:
                    update(worker, **options)
                except WeightsDiffer as error:
                    return str(error)
            return ""

        with patch.object(BucketedWeightReceiver, "receive_weights", record):
            update(worker, **options)
        report = Path(os.environ["SYNC_FAULTS"], f"{worker.rank}-{'adapter' if adapts else 'model'}.json")
        if not report.exists():
            stopped = {name: replay(fault) for name, fault in BEFORE_THE_LOADER.items()}
            has_experts = any("experts" in name for bucket, _ in buckets for name, _ in bucket)
            for name, part in {} if adapts else IGNORED_PARTS.items():
                if has_experts or "expert" not in name:
                    stopped[f"the loader ignores {name}"] = replay(part=part)
            report.write_text(json.dumps(stopped))
            assert replay() == ""

    extension.update_weights_from_ipc = update_with_faults


after_import("verl.workers.rollout.vllm_rollout.utils", plant)
