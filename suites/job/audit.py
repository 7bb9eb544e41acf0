"""Computes a job again from its config and its sampled tokens, in a process that cannot import verl.

Each stage is held to its own recorded inputs, so the first reading over its limit names the stage. Only the weights
carry on from step to step.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import torch

from ascend_hil.ranks import Rank
from suites.job.record import Record, Step
from suites.job.replay import Policy, Training, Weights
from suites.job.rows import EXACT, KNOWN_ERROR, Reading, RowAudit, columns_of, largest
from suites.training import limits

_SYNC = 0.01  # of one step's change


def audit(rank: Rank, record: Record) -> tuple[list[Reading], Counter[str]]:
    """With counts of what the job met."""
    rows = RowAudit(record)
    return list(_Audit(rank, record, rows).readings()), rows.met


class _Audit:
    def __init__(self, rank: Rank, record: Record, rows: RowAudit) -> None:
        self._record, self._rows = record, rows
        self._policy, self._initial = Policy(rank.folder), Policy(rank.folder)
        self._training = Training(self._policy, record.config)
        self._temperature = record.config["actor_rollout_ref"]["rollout"]["temperature"]

    def readings(self) -> Iterator[Reading]:
        wanted = list(range(1, self._record.config["trainer"]["total_training_steps"] + 1))
        yield Reading(
            "data", 0, "steps that are missing or repeated", [it.number for it in self._record.steps] != wanted
        )
        yield from self._sync(0, None)
        for step in self._record.steps:
            yield from (readings := list(self._rows.generation(step)))
            if any(each.error for each in readings if each.stage == "data"):  # such rows make no mini-batches
                return
            yield from self._log_probs(step)
            yield from self._rows.advantages(step)
            before, norm = self._policy.weights(), self._training.update(step)
            yield self._rows.reported("update", step.number, "actor/grad_norm", norm, limits.GRADIENTS.fp32)
            yield self._if_rejected_tokens_counted(step, norm)
            yield from self._sync(step.number, before)
            yield from self._rows.metrics(step)
        for number in (0, *wanted):  # last, since it is also wrong after a wrong reward or sync
            yield from self._rows.validation(number)

    def _if_rejected_tokens_counted(self, step: Step, norm: float) -> Reading:
        """A known error, for a step of one mini-batch. It tells that defect from others, and has no limit."""
        share = columns_of(step.rows)["response_mask"].sum() / sum(len(row["responses"]) for row in step.rows)
        return self._rows.reported(KNOWN_ERROR, step.number, "actor/grad_norm", norm * share, math.inf)

    @torch.no_grad()
    def _errors(self, policy: Policy, step: Step, name: str) -> float:
        return largest(columns_of(step.rows)[name] - policy.of_rows(step.rows, self._temperature)[0].numpy())

    def _log_probs(self, step: Step) -> Iterator[Reading]:
        error = self._errors(self._policy, step, "old_log_probs")
        yield Reading("log-probs", step.number, "error in an old log-prob", error, limits.TOKENS.fp32)
        config = self._record.config
        if config["algorithm"]["use_kl_in_reward"] or config["actor_rollout_ref"]["actor"]["use_kl_loss"]:
            error = self._errors(self._initial, step, "ref_log_prob")
            yield Reading("log-probs", step.number, "error in a log-prob of the reference", error, limits.TOKENS.fp32)

    def _sync(self, version: int, before: Weights | None) -> Iterator[Reading]:
        syncs, wanted = [each for each in self._record.syncs if each.version == version], self._policy.weights()
        replicas = set(range(self._record.config["trainer"]["n_gpus_per_node"]))
        yield Reading("sync", version, "engines that got no weights", len(replicas - {each.replica for each in syncs}))
        change = _length(wanted[name] - before[name] for name in wanted) if before else 0.0
        errors = (_length(_beyond_rounding(each.weights[name], wanted[name]) for name in wanted) for each in syncs)
        error = largest(list(errors)) / (change or 1)
        yield Reading("sync", version, "error in the engine's weights", error, _SYNC if change else EXACT)


def _beyond_rounding(found: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """An engine holds the nearest number in bf16, which has 16 bits fewer than fp32."""
    beyond: np.ndarray = np.maximum(np.abs(found - wanted) - np.abs(np.spacing(wanted)) * 2**15, 0)
    return beyond


def _length(tensors: Iterable[np.ndarray]) -> float:
    return float(np.sqrt(sum(np.square(each, dtype=np.float64).sum() for each in tensors)))
