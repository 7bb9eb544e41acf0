"""Guards a verl job with a vLLM rollout, and verifies every weight sync. Name this module in VERL_USE_EXTERNAL_MODULES.

The trainer's fingerprints travel as the last tensor of each sync, so they take whatever path the weights take.
"""

import functools
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

from ascend_hil.errors import HilError
from ascend_hil.files import write_whole
from ascend_hil.integrity.comparison import compare
from ascend_hil.integrity.findings import Finding, MismatchKind, assert_intact
from ascend_hil.integrity.guard import Guard
from ascend_hil.integrity.observer import after_import, observe
from ascend_hil.integrity.sources import Exact, Fingerprint, digest, fingerprinting, fingerprints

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
    """One engine rank's part in one stream. This class sees only what arrives, as it must for a quantised engine."""

    claim = "{weights} arrived; its loader is not verified, since the engine is quantised"

    def __init__(self) -> None:
        self.received: list[Fingerprint] = []
        self.manifest: dict[str, Any] | None = None

    def take(self, bucket: list[Named], handle: Callable[[list[Named]], None]) -> None:
        """`handle` is verl's code for a bucket."""
        for name, tensor in bucket:
            if name == MANIFEST:
                self.manifest = json.loads(bytes(tensor.byte().tolist()))
        self._pass_on([(name, tensor) for name, tensor in bucket if name != MANIFEST], handle)

    def _pass_on(self, weights: list[Named], handle: Callable[[list[Named]], None]) -> None:
        self.received += fingerprints(weights)
        handle(weights)

    def watching(self) -> AbstractContextManager[object]:
        return nullcontext()

    def findings(self) -> list[Finding]:
        if self.manifest is None:
            detail = "the end of the stream did not come, or the trainer has not loaded this module"
            return [Finding("the trainer's list of weights", MismatchKind.MISSING, detail)]
        return compare(_unwrapped(self.manifest["weights"]), _unwrapped(self.received), ordered=False, tied=())


def _unwrapped(weights: Iterable[Sequence[Any]]) -> Iterator[Sequence[Any]]:
    """Under LoRA, verl adds or removes this part of a name to suit the engine."""
    return ((name.replace(".base_layer.", "."), *rest) for name, *rest in weights)


class ReceivingWeights(Receiving):
    """Takes the fingerprints where vLLM's loader reads the weights, after all that verl does to them."""

    claim = "its loader received {weights}, and wrote all of every parameter"

    def __init__(self, model: Any) -> None:
        from ascend_hil.integrity.writes import ParameterWrites

        super().__init__()
        self._model, self._writes = model, ParameterWrites(model)

    def _pass_on(self, weights: list[Named], handle: Callable[[list[Named]], None]) -> None:
        """verl copies buffers itself, so one counts as received when the model holds it."""
        handle(weights)
        buffers = dict(self._model.named_buffers())
        loaded = {each.name for each in self.received}
        for name, tensor in weights:
            if name in buffers and name not in loaded and buffers[name].equal(tensor.to(buffers[name])):
                self.received += fingerprints([(name, tensor)])

    def watching(self) -> AbstractContextManager[object]:
        load = self._model.load_weights

        def load_weights(weights: Iterable[Named]) -> Any:
            with self._writes.watching():
                return load(fingerprinting(weights, self.received))

        return patch.object(self._model, "load_weights", load_weights)

    def findings(self) -> list[Finding]:
        return [*super().findings(), *self._writes.findings()]


class ReceivingAdapter(Receiving):
    """Takes the fingerprints where vLLM builds its adapter. `adapters` is its class LoRAModel."""

    claim = "its LoRA loader received {weights}"

    def __init__(self, adapters: Any) -> None:
        super().__init__()
        self._adapters = adapters

    def _pass_on(self, weights: list[Named], handle: Callable[[list[Named]], None]) -> None:
        handle(weights)

    def watching(self) -> AbstractContextManager[object]:
        build = self._adapters.from_lora_tensors

        def from_lora_tensors(*, tensors: dict[str, Any], **options: Any) -> Any:
            self.received = fingerprints(tensors)  # each adapter replaces the last
            return build(tensors=tensors, **options)

        return patch.object(self._adapters, "from_lora_tensors", from_lora_tensors)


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
    def update_weights_from_ipc(
        worker: Any, peft_config: Any = None, base_sync_done: bool = False, *args: Any, **options: Any
    ) -> None:
        from verl.workers.rollout.vllm_rollout.bucketed_weight_transfer import BucketedWeightReceiver

        receiving = _receiving(worker, is_adapter=bool(peft_config and base_sync_done))
        receive = BucketedWeightReceiver.receive_weights

        def receive_weights(receiver: Any, on_bucket_received: Callable[..., None]) -> None:
            def take(bucket: list[Named], *more: Any) -> None:
                receiving.take(bucket, lambda weights: on_bucket_received(weights, *more))

            receive(receiver, take)

        with patch.object(BucketedWeightReceiver, "receive_weights", receive_weights), receiving.watching():
            update(worker, peft_config, base_sync_done, *args, **options)
        # Only now may it raise: verl's sender waits for ever on a receiver that fails between buckets.
        assert_intact(receiving.findings())
        _report(receiving, worker.rank)

    utils.vLLMColocateWorkerExtension.update_weights_from_ipc = update_weights_from_ipc


def _receiving(worker: Any, is_adapter: bool) -> Receiving:
    if is_adapter:
        return ReceivingAdapter(worker.model_runner.lora_manager._lora_model_cls)
    if worker.vllm_config.model_config.quantization:  # verl converts the weights before the loader sees them
        return Receiving()
    return ReceivingWeights(worker.model_runner.get_model())


def _report(receiving: Receiving, rank: int) -> None:
    assert receiving.manifest
    step, sent = receiving.manifest["step"], receiving.manifest["weights"]
    listed = json.dumps(sent).encode()
    whole = digest(Exact("uint8", (len(listed),), listed))[:16]
    claim = receiving.claim.format(weights=f"the {len(sent)} weights sent")
    print(f"ascend-hil: step {step}: engine rank {rank}: {claim} ({whole})", flush=True)
    if folder := os.environ.get(LOG_VARIABLE):
        Path(folder).mkdir(parents=True, exist_ok=True)
        replica = os.environ.get("VERL_REPLICA_RANK", "0")
        write_whole(Path(folder, f"step-{step}-replica-{replica}-rank-{rank}.json"), listed)


# verl imports this module from its own __init__, in every process. Most of them never need vLLM or a training engine.
after_import("verl.workers.engine_workers", _verify_sending)
after_import("verl.workers.rollout.vllm_rollout.utils", _verify_receiving)
observe(Guard())
