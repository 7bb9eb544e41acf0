"""Compares an updated engine with a fresh one, the checkpoint and transformers. Each finds other faults."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ascend_hil.evidence import Measure
from ascend_hil.integrity import Exact, Finding, Fingerprint, assert_intact, compare, fingerprints
from ascend_hil.lab.launcher import Ranks
from ascend_hil.models.info import ModelInfo
from ascend_hil.record.model import Place
from ascend_hil.rollout import launches
from ascend_hil.rollout.policies import HIDDEN, PolicyVersion
from ascend_hil.rollout.prompts import EngineState, VllmAnswer, prompts_for
from ascend_hil.rollout.setups import VERSIONS, RolloutSetup, VllmSetup
from ascend_hil.subjects import features
from ascend_hil.subjects.lookup import Subjects
from ascend_hil.subjects.megatron import require_megatron
from ascend_hil.training import limits
from ascend_hil.training.reference import reference_programs

reference = reference_programs.of("ascend_hil.rollout.reference")

Errors = dict[Place, float]
_EXPERT_WEIGHT = re.compile(r"layers\.(\d+)\.mlp\.experts\.(w13|w2)_weight$")
_PUBLISHED_NAMES = {"w13": "gate_up_proj", "w2": "down_proj"}


@dataclass(frozen=True)
class Rollout:
    ranks: Ranks
    subjects: Subjects
    measure: Measure

    def updates(self, setup: RolloutSetup) -> dict[int, EngineState]:
        self.require_trainer(setup)
        return dict(zip(VERSIONS, launches.updated(self.ranks, setup), strict=True))

    def token_limit(self, engine: VllmSetup) -> float:
        """For log-probs that nothing scores in fp32: from transformers' own error on the first weights."""
        unanswered = [VllmAnswer(prompt, (0,), (), (), None) for prompt in prompts_for(engine.model.config)]
        return limits.TOKENS.bf16 * self._reference(engine, 0, unanswered)[1]

    def holds_fresh_tensors(self, setup: RolloutSetup) -> None:
        findings = []
        for version, state in self.updates(setup).items():
            findings += differences(launches.fresh(self.ranks, setup.engine, version), state, version)
        assert_intact(findings)

    def holds_published_experts(self, setup: RolloutSetup) -> None:
        assert_intact(wrong_experts(setup.engine, self.updates(setup)))

    def answers_as_fresh(self, setup: RolloutSetup) -> None:
        """The same kernels on the same batches may differ only as much as one bf16 run does from the truth."""
        for version, state in self.updates(setup).items():
            fresh = launches.fresh(self.ranks, setup.engine, version)
            _, noise = self._reference(setup.engine, version, fresh.answers)
            self._measure_errors(
                f"update {version}, against a fresh engine", "fresh", state.answers, fresh.answers, noise
            )

    def answers_as_transformers(self, engine: VllmSetup, states: dict[int, EngineState]) -> None:
        for version, state in states.items():
            exact, noise = self._reference(engine, version, state.answers)
            limit = limits.TOKENS.bf16 * noise
            self._measure_errors(f"update {version}, against transformers", "transformers", state.answers, exact, limit)

    def require_trainer(self, setup: RolloutSetup) -> None:
        if setup.trainer == "megatron":
            require_megatron(self.subjects)

    def _reference(self, engine: VllmSetup, version: int, answers: list[VllmAnswer]) -> tuple[list[VllmAnswer], float]:
        """The exact log-probs, and the largest error that transformers itself makes in bf16."""
        config = engine.model.config
        bans = self.subjects.has(features.BANNED_PLACEHOLDERS) and ModelInfo.of(config).takes_pictures
        banned = (config["image_token_id"], config["video_token_id"]) if bans else ()
        tokens_only = [dataclasses.replace(each, prompt_log_probs=(), log_probs=()) for each in answers]
        [scored] = self.ranks.run(reference.score, engine.policy(version), tokens_only, banned, shared=True)
        return scored["fp32"], max(max(each.values()) for each in _errors(scored["bf16"], scored["fp32"]).values())

    def _measure_errors(
        self, name: str, baseline: str, found: list[VllmAnswer], wanted: list[VllmAnswer], limit: float
    ) -> None:
        for kind, each in _errors(found, wanted).items():
            self.measure.each_at_most(f"{name}: log-probs of {kind} tokens", each, limit, quantity=f"{baseline}-{kind}")


def differences(wanted: EngineState, found: EngineState, version: int) -> list[Finding]:
    return [
        dataclasses.replace(finding, rank=rank, round=version)
        for rank, pair in enumerate(zip(wanted.tensors, found.tensors, strict=True))
        for finding in compare(*pair, ordered=False, tied=())
    ]


def wrong_experts(engine: VllmSetup, states: dict[int, EngineState]) -> list[Finding]:
    return [
        dataclasses.replace(finding, round=version)
        for version, state in states.items()
        for finding in _expert_differences(engine.policy(version), *state.tensors)
    ]


def _errors(found: Sequence[VllmAnswer], wanted: Sequence[VllmAnswer]) -> dict[str, Errors]:
    prompt: Errors = {}
    decoded: Errors = {}
    for sequence, (ours, theirs) in enumerate(zip(found, wanted, strict=True)):
        if ours.prompt.scored or ours.prompt_log_probs:
            for token, pair in enumerate(zip(ours.prompt_log_probs, theirs.prompt_log_probs, strict=True), start=1):
                prompt[Place(sequence=sequence, token=token)] = _distance(*pair)
        for index, pair in enumerate(zip(ours.log_probs, theirs.log_probs, strict=True)):
            decoded[Place(sequence=sequence, token=len(ours.prompt.tokens) + index)] = _distance(*pair)
            if ours.tokens[index] != theirs.tokens[index]:  # a near tie may go either way, and then the texts differ
                break
    return {"prompt": prompt, "decoded": decoded}


def _distance(first: float, second: float) -> float:
    return 0.0 if first == second else abs(first - second)  # a banned token has minus infinity


def _expert_differences(policy: PolicyVersion, tensors: list[Fingerprint]) -> list[Finding]:
    """Against the checkpoint itself, since a fresh engine's loader has verl's patches too. For one device only."""
    held = {each: found.groups() for each in tensors if (found := _EXPERT_WEIGHT.search(each.name))}
    is_transposed = any(kind == "w2" and each.shape[-1] == HIDDEN for each, (_, kind) in held.items())
    weights, wanted = policy.base(), {}
    for each, (layer, kind) in held.items():
        weight = weights[f"model.language_model.layers.{layer}.mlp.experts.{_PUBLISHED_NAMES[kind]}"]
        wanted[each.name] = _in_bf16(weight.swapaxes(1, 2) if is_transposed else weight)
    return compare(fingerprints(wanted), held)


def _in_bf16(weight: np.ndarray) -> Exact:
    return Exact("bfloat16", weight.shape, (weight.view(np.uint32) >> 16).astype(np.uint16).tobytes())
