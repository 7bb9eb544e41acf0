"""Rank programs for the loop of RL: ranks 0 and 1 train, and each updates a rollout model that shares its device."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForImageTextToText

from ascend_hil.checks import Rank
from ascend_hil.integrity import Fingerprint, fingerprints
from ascend_hil.subjects.verl_adapter.training import with_experts_stacked
from ascend_hil.training.batches import Sample, batch
from ascend_hil.training.spec import TrainingSpec
from ascend_hil.training.trace import LOG_PROBS
from ascend_hil.training.verl_steps import start_trainer, use_full_fp32
from suites.transfer import colocated
from suites.transfer.deliveries import ModelState
from suites.transfer.pacing import Pace
from suites.transfer.tensors import Named, ReceivingModel

TRAINERS = 2


def train(rank: Rank, spec: TrainingSpec, setup: Any) -> list[ModelState]:
    os.environ.update(WORLD_SIZE=str(TRAINERS), LOCAL_WORLD_SIZE=str(TRAINERS))
    trainer, policies = start_trainer(rank.folder, spec, setup), []
    for step in range(spec.steps):
        trainer.worker.train_batch(trainer.inputs(step))
        exported, _ = trainer.worker.engine.get_per_tensor_param()
        colocated.sender(Pace(rank, f"step-{step}"), pair=rank.index, bucket_mib=1)(exported)
        weights = _as_exported(trainer.engine.weights())
        policies.append(ModelState(weights, trainer.infer(step).get(LOG_PROBS, {})))
    return policies


def serve(rank: Rank, spec: TrainingSpec, setup: Any) -> list[ModelState]:
    """Plain transformers takes the place of the inference engine."""
    use_full_fp32()
    model = AutoModelForImageTextToText.from_pretrained(
        spec.model.folder(rank.folder),
        dtype=torch.float32,
        attn_implementation="eager",
        experts_implementation="eager",
    ).to("npu")
    policies = []
    for step in range(spec.steps):
        samples = batch(spec, step)
        stale = _log_probs(model, samples)
        rounded = _update(model, Pace(rank, f"step-{step}"), spec.model.info.experts)
        policies.append(ModelState(_as_exported(model.named_parameters()), _log_probs(model, samples), stale, rounded))
    return policies


@torch.no_grad()
def _update(model: torch.nn.Module, pace: Pace, experts: int) -> bool:
    """Says whether the weights came in bf16."""
    arrived = ReceivingModel()
    colocated.receive(pace, pace.rank.index - TRAINERS, lambda weights, _: arrived.load(weights))
    for parameter in model.parameters():  # so that a weight that does not come cannot pass for one that did not change
        parameter.fill_(torch.nan)
    for name, tensor in with_experts_stacked(arrived.state, experts):
        parameter = model.get_parameter(name)
        assert parameter.shape == tensor.shape, f"{name} came as {list(tensor.shape)}, not {list(parameter.shape)}"
        parameter.copy_(tensor)
    return any(tensor.dtype == torch.bfloat16 for _, tensor in arrived.state)


@torch.no_grad()
def _log_probs(model: torch.nn.Module, samples: list[Sample]) -> dict[int, np.ndarray]:
    def of(sample: Sample) -> np.ndarray:
        tokens, positions = (torch.from_numpy(each).to("npu") for each in (sample.tokens, sample.positions))
        logits = model(input_ids=tokens[None], position_ids=positions[:, None], use_cache=False).logits[0, :-1]
        return logits.log_softmax(-1).gather(-1, tokens[1:, None])[:, 0].cpu().numpy()

    return dict(enumerate(map(of, samples)))


def _as_exported(weights: Iterable[Named]) -> list[Fingerprint]:
    """In bf16, to which verl may round an export."""
    return fingerprints((name, tensor.to(torch.bfloat16)) for name, tensor in weights)
