"""Verifies every weight sync of a verl job with a vLLM rollout. Name this module in VERL_USE_EXTERNAL_MODULES.

The trainer's fingerprints travel as the last tensor of each sync, so they take whatever path the weights take.
"""

import functools
import json
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

from ascend_hil.errors import HilError
from ascend_hil.files import write_whole
from ascend_hil.integrity.comparison import compare
from ascend_hil.integrity.findings import Finding, MismatchKind, assert_intact
from ascend_hil.integrity.fingerprints import Fingerprint, digest, fingerprinting, fingerprints
from ascend_hil.integrity.import_hooks import after_import
from ascend_hil.integrity.sources import Exact

LOG_VARIABLE = "ASCEND_HIL_SYNC_LOG"  # a folder, for the fingerprints of each sync
# An engine that has not loaded this module refuses the name, and so shows it.
MANIFEST = "ascend_hil_fingerprints_need_VERL_USE_EXTERNAL_MODULES_in_the_rollout_too"

Named = tuple[str, Any]


class Sending:
    """One trainer rank's part in one step's sync. With LoRA that can be two streams."""

    def __init__(self, step: int | None) -> None:
        self._step, self._unfinished = step, 0

    def signed(self, weights: Iterable[Named]) -> Iterator[Named]:
        self._unfinished += 1
        return self._with_manifest(weights)

    def require_sent(self) -> None:
        if self._unfinished:
            raise AssertionError(f"step {self._step}: the trainer's weights were exported, and not all were sent")

    def _with_manifest(self, weights: Iterable[Named]) -> Iterator[Named]:
        sent: list[Fingerprint] = []
        device = "cpu"
        for name, tensor in fingerprinting(weights, sent):
            device = tensor.device
            yield name, tensor
        manifest = json.dumps({"step": self._step, "weights": sent}).encode()
        self._unfinished -= 1
        yield MANIFEST, Exact("uint8", (len(manifest),), manifest).tensor(device)


class Receiving:
    """One engine rank's part in one stream."""

    def __init__(self) -> None:
        self.received: list[Fingerprint] = []
        self.loaded: set[str] = set()
        self._manifest: dict[str, Any] | None = None

    @property
    def step(self) -> int | None:
        return self._manifest["step"] if self._manifest else None

    def unsigned(self, bucket: list[Named]) -> list[Named]:
        for name, tensor in bucket:
            if name == MANIFEST:
                self._manifest = json.loads(bytes(tensor.byte().tolist()))
        weights = [(name, tensor) for name, tensor in bucket if name != MANIFEST]
        self.received += fingerprints(weights)
        return weights

    def findings(self, parameters: Iterable[str]) -> list[Finding]:
        """`parameters` are the engine's own names of those that this stream had to fill."""
        if self._manifest is None:
            detail = "the end of the stream did not come, or the trainer has not loaded this module"
            return [Finding("the trainer's list of weights", MismatchKind.MISSING, detail)]
        unloaded = (name for name in parameters if name not in self.loaded)
        return [
            *compare(self._manifest["weights"], self.received, tied=()),
            *(Finding(name, MismatchKind.STALE, "the engine loaded nothing into it") for name in unloaded),
        ]


def _verify_sending(workers: ModuleType) -> None:
    update = workers.ActorRolloutRefWorker.update_weights

    @functools.wraps(update)
    async def update_weights(worker: Any, global_steps: int | None = None, *args: Any, **options: Any) -> Any:
        _require_supported(worker.config.rollout)
        sending, export = Sending(global_steps), worker.actor.engine.get_per_tensor_param

        def signed_export(*args: Any, **options: Any) -> tuple[Iterator[Named], Any]:
            weights, peft_config = export(*args, **options)
            return sending.signed(weights), peft_config

        with patch.object(worker.actor.engine, "get_per_tensor_param", signed_export):
            result = await update(worker, global_steps, *args, **options)
        sending.require_sent()
        return result

    workers.ActorRolloutRefWorker.update_weights = update_weights


def _require_supported(rollout: Any) -> None:
    if rollout.name != "vllm" or rollout.checkpoint_engine.backend == "delta_sharded":
        raise HilError(
            f"{__name__} cannot verify syncs to {rollout.name} through {rollout.checkpoint_engine.backend}",
            "It knows full syncs to vLLM. Take it out of VERL_USE_EXTERNAL_MODULES.",
        )


def _verify_receiving(utils: ModuleType) -> None:
    update = utils.vLLMColocateWorkerExtension.update_weights_from_ipc

    @functools.wraps(update)
    def update_weights_from_ipc(worker: Any, peft_config: Any = None, *args: Any, **options: Any) -> None:
        from verl.workers.rollout.vllm_rollout.bucketed_weight_transfer import BucketedWeightReceiver

        receiving, model = Receiving(), worker.model_runner.get_model()
        receive, load = BucketedWeightReceiver.receive_weights, model.load_weights

        def receive_weights(receiver: Any, on_bucket_received: Callable[..., None]) -> None:
            receive(receiver, lambda bucket, *more: on_bucket_received(receiving.unsigned(bucket), *more))

        def load_weights(weights: Iterable[Named]) -> set[str]:
            names: set[str] = load(weights)
            receiving.loaded.update(names)
            return names

        with (
            patch.object(BucketedWeightReceiver, "receive_weights", receive_weights),
            patch.object(model, "load_weights", load_weights),
        ):
            update(worker, peft_config, *args, **options)
        # As in vLLM's own check of a checkpoint: quantised layers and adapters load under other names.
        is_plain = not (peft_config or worker.vllm_config.model_config.quantization)
        # Only now may it raise: verl's sender waits for ever on a receiver that fails between buckets.
        assert_intact(receiving.findings(dict(model.named_parameters()) if is_plain else ()))
        _report(receiving, worker.rank)

    utils.vLLMColocateWorkerExtension.update_weights_from_ipc = update_weights_from_ipc


def _report(receiving: Receiving, rank: int) -> None:
    listed = json.dumps(receiving.received).encode()
    whole = digest(Exact("uint8", (len(listed),), listed))[:16]
    count = len(receiving.received)
    print(f"ascend-hil: step {receiving.step}: engine rank {rank} has the {count} weights sent ({whole})", flush=True)
    if folder := os.environ.get(LOG_VARIABLE):
        Path(folder).mkdir(parents=True, exist_ok=True)
        replica = os.environ.get("VERL_REPLICA_RANK", "0")
        write_whole(Path(folder, f"step-{receiving.step}-replica-{replica}-rank-{rank}.json"), listed)


# verl imports this module from its own __init__, in every process. Most of them never need vLLM or a training engine.
after_import("verl.workers.engine_workers", _verify_sending)
after_import("verl.workers.rollout.vllm_rollout.utils", _verify_receiving)
