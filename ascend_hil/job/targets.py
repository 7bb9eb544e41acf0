"""From scores to losses, by the reference formulas: masks, importance weights, advantages and returns."""

from collections import Counter
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from ascend_hil.algorithm.advantages import advantages_of, critic_targets
from ascend_hil.algorithm.losses import (
    accepted,
    importance_weights,
    kl_as_a_penalty,
    policy_loss,
    row_means,
    value_loss,
)
from ascend_hil.integrity.observer import Row
from ascend_hil.job.generation import Generation
from ascend_hil.job.record import COUNTS_REJECTED, EXACT, FORGETS_KL, REJECTS_NOTHING, StageError, largest
from ascend_hil.job.replay import Outputs, padded


def columns_of(rows: list[Row]) -> dict[str, np.ndarray]:
    """What every row has for each token of its response, padded with zeros."""
    names = [name for name in rows[0] if all(np.shape(row.get(name)) == row["responses"].shape for row in rows)]
    return {name: padded([row[name] for row in rows]) for name in names if name != "prompts"}


class Targets:
    def __init__(self, config: dict[str, Any], generation: Generation, counts: Counter[str], known_error: str) -> None:
        self._config, self._generation, self._counts, self._known_error = config, generation, counts, known_error
        self._options = SimpleNamespace(**config["algorithm"])
        self._correction = SimpleNamespace(**self._options.rollout_correction)
        self.bypasses = self._correction.bypass_mode
        self.kl_coefficient = self._options.kl_ctrl["kl_coef"]

    def resume(self) -> None:
        if self._known_error == FORGETS_KL:
            self.kl_coefficient = self._options.kl_ctrl["kl_coef"]

    def of(self, number: int, rows: list[Row]) -> Iterator[StageError]:
        """Audits one step, and adds `reward` to each row."""
        found, options = columns_of(rows), self._options
        yield from self._masks(number, found)
        scores, groups = found["rm_scores"].copy(), np.array([row["uid"] for row in rows])
        scores[:, 0] += [0 if len(row["responses"]) else self._generation.score(row) for row in rows]
        scores -= self._kl_penalty(found)
        for row, reward in zip(rows, scores.sum(1), strict=True):
            row["reward"] = reward
        batch: Any = SimpleNamespace(
            groups=groups,
            group_of=lambda row: np.flatnonzero(groups == groups[row]),
            scores=scores,
            counted=found["response_mask"] > 0,
            values=found.get("values"),
            old=found["old_log_probs"],
            squared_probs=found.get("sum_pi_squared"),
            greedy_scores=np.array([self._generation.greedy_score(number, row) for row in rows]),
            parts={
                name: np.array([self._generation.reward_field(name, row["prompts"], row["responses"]) for row in rows])
                for name in getattr(options, "gdpo_reward_keys", None) or ()
            },
        )
        wanted = {"advantages": advantages_of(batch, options)}
        if options.adv_estimator == "gae":
            wanted["returns"] = critic_targets(batch, options)
        for name, values in wanted.items():
            error = largest((found[name] * batch.counted - values) / np.maximum(np.abs(values), 1))
            yield StageError("advantages", number, f"error in a token's {name[:-1]}", error, self._limit(found))

    def _limit(self, found: dict[str, np.ndarray]) -> float:
        """verl computes in the dtype of the critic's values."""
        values = found.get("values", np.ones(1) / 3).astype(np.float32)
        return EXACT if (values.view(np.uint32) & 0xFFFF).any() else 2.0**-5

    def _masks(self, number: int, found: dict[str, np.ndarray]) -> Iterator[StageError]:
        generated, correction = found["generated"] > 0, self._correction
        corrects = "rollout_log_probs" in found and not self.bypasses
        drift = found["old_log_probs"] - found.get("rollout_log_probs", 0)
        kept = accepted(drift, generated, correction) if corrects else generated
        self._counts["rejected tokens"] += int((generated & ~kept).sum())
        wrong = (found["response_mask"] != kept).sum()
        yield StageError("masks", number, "tokens that are wrongly kept or dropped", wrong)
        if correction.rollout_is and not self.bypasses:
            weights = importance_weights(drift, generated, correction)
            self._counts["truncated weights"] += int((weights == correction.rollout_is_threshold).sum())
            error = largest(found.get("rollout_is_weights", np.nan) - weights)
            yield StageError("masks", number, "error in an importance weight", error, EXACT)

    def _kl_penalty(self, found: dict[str, np.ndarray]) -> Any:
        """An adaptive coefficient follows arXiv:1909.08593."""
        options, control = self._options, self._options.kl_ctrl
        if not options.use_kl_in_reward:
            return 0
        each = kl_as_a_penalty(options.kl_penalty.removesuffix("+"), found["old_log_probs"] - found["ref_log_prob"])
        penalty = self.kl_coefficient * each * found["generated"]
        if control["type"] == "adaptive":
            excess = np.clip(row_means(each, found["generated"]).mean() / control["target_kl"] - 1, -0.2, 0.2)
            self.kl_coefficient *= 1 + excess * len(each) / control["horizon"]
        return penalty

    def policy_loss(self, rows: list[Row], outputs: Outputs) -> tuple[float, Outputs]:
        given, actor = columns_of(rows), self._config["actor_rollout_ref"]["actor"]
        options = actor | actor["policy_loss"]
        for side in ("low", "high"):
            options[f"clip_ratio_{side}"] = options[f"clip_ratio_{side}"] or options["clip_ratio"]
        del options["clip_ratio"]
        batch = SimpleNamespace(
            log_probs=outputs["log_probs"],
            entropy=outputs.get("entropy", 0 * outputs["log_probs"]),
            counted=given["response_mask"] > 0,
            old=given["old_log_probs"],
            advantages=given["advantages"],
            reference=given.get("ref_log_prob"),
            importance=given.get("rollout_is_weights"),
        )
        if self.bypasses and self._correction.rollout_rs and self._known_error != REJECTS_NOTHING:
            options |= vars(self._correction) | {"loss_mode": "bypass_mode"}
            kept = accepted(batch.log_probs - batch.old, batch.counted, self._correction)
            self._counts["rejected tokens"] += int((batch.counted & ~kept).sum())
        case: Any = SimpleNamespace(
            batch=batch, values=SimpleNamespace(**options), weighted=batch.importance is not None
        )
        found = policy_loss(case)
        share = batch.counted.sum() / given["generated"].sum() if self._known_error == COUNTS_REJECTED else 1
        slopes = {"log_probs": found["gradient"], "entropy": found["gradient of the entropy"]}
        return share * float(found["loss"]), {name: share * slopes[name] for name in outputs}

    def value_loss(self, rows: list[Row], outputs: Outputs) -> tuple[float, Outputs]:
        given = columns_of(rows)
        batch = SimpleNamespace(
            values=outputs["values"],
            old_values=given["values"],
            returns=given["returns"],
            counted=given["response_mask"] > 0,
        )
        case: Any = SimpleNamespace(batch=batch, values=SimpleNamespace(**self._config["critic"]))
        found = value_loss(case)
        return float(found["loss"]), {"values": found["gradient"]}
