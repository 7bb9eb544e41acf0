"""The stages that need no model, each held to its own recorded inputs."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from suites.algorithm.advantages import advantages_of
from suites.algorithm.corrections import accepted, importance_weights, kl_estimate
from suites.job import task
from suites.job.record import Record, Row, Step

EXACT = 1e-4  # for arithmetic in fp32 on values near 1
KNOWN_ERROR = "distance-from-known-error"  # in the place of a stage
_SAMPLING = ("temperature", "top_p", "top_k")


@dataclass(frozen=True)
class Reading:
    stage: str
    step: int
    what: str
    error: float
    limit: float = 0.0  # for a count of things that are wrong


def largest(errors: Any) -> float:
    return float(np.nan_to_num(np.max(np.abs(errors), initial=0), nan=np.inf))


def columns_of(rows: list[Row]) -> dict[str, np.ndarray]:
    """What every row has for each token of its response, padded with zeros."""
    width = max(len(row["responses"]) for row in rows)
    names = [name for name in rows[0] if all(np.shape(row[name]) == row["responses"].shape for row in rows)]
    return {name: np.array([np.pad(row[name], (0, width - len(row[name]))) for row in rows]) for name in names}


class RowAudit:
    def __init__(self, record: Record) -> None:
        self.met: Counter[str] = Counter()
        self._record, self._config = record, record.config
        self._rollout = record.config["actor_rollout_ref"]["rollout"]
        self._algorithm = SimpleNamespace(**record.config["algorithm"])
        self._used: list[tuple[int, ...]] = []  # the prompts of this epoch

    def generation(self, step: Step) -> Iterator[Reading]:
        yield from self._data(step)
        prompts = {_tokens(row["prompts"]) for row in step.rows}
        asked = [each for each in self._record.requests if each.prompt in prompts and each.version == step.number - 1]
        wrong = sum(each.sampling[name] != self._rollout[name] for each in asked for name in _SAMPLING)
        yield Reading("sampling", step.number, "parameters that are not the config's", wrong)
        sent = Counter((each.prompt, each.tokens, _rounded(each.log_probs)) for each in asked)
        used = Counter(
            (*map(_tokens, (it["prompts"], it["responses"])), _rounded(it["rollout_log_probs"])) for it in step.rows
        )
        yield Reading(
            "responses", step.number, "rows that the engine did not give with the last weights", (used - sent).total()
        )
        errors = [row["rm_scores"] - self._rewards(row) for row in step.rows]
        yield Reading("rewards", step.number, "error in a token's score", largest(np.concatenate(errors)), EXACT)

    def _data(self, step: Step) -> Iterator[Reading]:
        groups = Counter((row["uid"], _tokens(row["prompts"])) for row in step.rows)
        known, size = set(map(task.prompt_for, task.TRAINING)), self._config["data"]["train_batch_size"]
        self._used = [*(self._used if len(self._used) + size <= len(known) else ()), *(prompt for _, prompt in groups)]
        wrong = len(self._used) - len(known.intersection(self._used))
        yield Reading("data", step.number, "prompts that are unknown, or used twice in an epoch", wrong)
        whole = Counter(groups.values())[self._rollout["n"]]
        yield Reading(
            "data", step.number, "groups too many, missing or incomplete", max(len(groups), size) - min(whole, size)
        )

    def _rewards(self, row: Row) -> np.ndarray:
        response, options = _tokens(row["responses"]), self._config["reward"].get("reward_kwargs", {})
        score = task.score_of(_tokens(row["prompts"]), response)
        if buffer := options.get("overlong_buffer_cfg"):  # DAPO, arXiv:2503.14476
            excess = max(0, len(response) - options["max_resp_len"] + buffer["len"])
            self.met["overlong responses"] += excess > 0
            score -= excess / buffer["len"] * buffer["penalty_factor"]
        return np.pad([score], (len(response) - 1, 0))

    def advantages(self, step: Step) -> Iterator[Reading]:
        found, options = columns_of(step.rows), self._algorithm
        present = np.arange(found["responses"].shape[1]) < np.array([[len(row["responses"])] for row in step.rows])
        correction = SimpleNamespace(**options.rollout_correction)
        drift = found["old_log_probs"] - found["rollout_log_probs"]
        wrong = (found["response_mask"] != accepted(drift, present, correction)).sum()
        yield Reading("masks", step.number, "tokens that are wrongly kept or dropped", wrong)
        counted = found["response_mask"] > 0
        self.met["rejected tokens"] += int((present & ~counted).sum())
        if correction.rollout_is:
            weights = importance_weights(drift, present, correction)
            self.met["truncated weights"] += int((weights == correction.rollout_is_threshold).sum())
            error = largest(found.get("rollout_is_weights", present) - weights)
            yield Reading("masks", step.number, "error in an importance weight", error, EXACT)
        scores, groups = found["rm_scores"], np.array([row["uid"] for row in step.rows])
        if options.use_kl_in_reward:
            penalty = kl_estimate(options.kl_penalty, found["old_log_probs"] - found["ref_log_prob"])
            scores = scores - options.kl_ctrl["kl_coef"] * penalty * present
        batch: Any = SimpleNamespace(groups=groups, scores=scores, counted=counted)
        batch.group_of = lambda row: np.flatnonzero(groups == groups[row])
        error = largest(found["advantages"] * counted - advantages_of(batch, options))
        yield Reading("advantages", step.number, "error in a token's advantage", error, EXACT)

    def metrics(self, step: Step) -> Iterator[Reading]:
        expected = {
            "critic/score/mean": np.mean([row["rm_scores"].sum() for row in step.rows]),
            "response_length/mean": np.mean([len(row["responses"]) for row in step.rows]),
            "prompt_length/mean": np.mean([len(row["prompts"]) for row in step.rows]),
        }
        for name, value in expected.items():
            yield self.reported("metrics", step.number, name, float(value), EXACT)

    def validation(self, number: int) -> Iterator[Reading]:
        trainer, prompts = self._config["trainer"], sorted(map(task.prompt_for, task.VALIDATION))
        is_due = trainer["test_freq"] > 0 and (
            number % trainer["test_freq"] == 0 or number == trainer["total_training_steps"]
        )
        if not (is_due if number else trainer["val_before_train"]):
            return
        asked = [each for each in self._record.requests if each.prompt in prompts and each.version == number]
        self.met["validation responses"] += len(asked)
        wrong = sum(each.sampling[name] != self._rollout["val_kwargs"][name] for each in asked for name in _SAMPLING)
        wrong += sorted(each.prompt for each in asked) != prompts
        yield Reading("validation", number, "requests that are missing, repeated or sampled otherwise", wrong)
        if asked:
            mean = np.mean([task.score_of(each.prompt, each.tokens) for each in asked])
            yield self.reported("validation", number, "val-core/sums/acc/mean@1", float(mean), EXACT)

    def reported(self, stage: str, number: int, name: str, expected: float, limit: float) -> Reading:
        """A metric that is missing is as wrong as can be."""
        found = self._record.metrics.get(number, {}).get(name, np.nan)
        return Reading(stage, number, f"error in {name}", largest((found - expected) / (abs(expected) or 1)), limit)


def _tokens(values: np.ndarray) -> tuple[int, ...]:
    return tuple(map(int, values))


def _rounded(log_probs: Any) -> bytes:
    return np.asarray(log_probs, np.float32).tobytes()
