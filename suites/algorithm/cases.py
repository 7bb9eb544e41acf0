"""A case is a few of verl's options. The formulas read the same values, under the last part of each key."""

from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

from ascend_hil.algorithm.rollouts import Rollouts, rollouts
from ascend_hil.training.setups import ACTOR, flattened, override

# The rows of each micro-batch on each rank. Their numbers of tokens and of sequences all differ.
WHOLE_ROWS = [[range(16)]]
DIVIDED_ROWS = [[range(1), range(1, 4), range(4, 8)], [range(8, 10), range(10, 15), range(15, 16)]]


@dataclass(frozen=True)
class AlgorithmCase:
    options: dict[str, Any] = field(default_factory=dict)
    batch_shape: dict[str, bool] = field(default_factory=dict)
    weighted: bool = False  # the batch has importance weights
    since: str = "0"  # the first release of verl that offers it
    misread_as: dict[str, Any] = field(default_factory=dict)  # the values that a known defect puts in their place

    @property
    def overrides(self) -> list[str]:
        """For `python -m verl.trainer.main_ppo`."""
        return [override(key, value) for key, value in flattened(self.options)]

    @property
    def values(self) -> SimpleNamespace:
        return SimpleNamespace(**{key.rpartition(".")[2]: value for key, value in self.options.items()})

    @property
    def misread(self) -> "AlgorithmCase":
        return replace(self, options=self.options | self.misread_as)

    @property
    def batch(self) -> Rollouts:
        return rollouts(**self.batch_shape)


def _section(section: str, **options: Any) -> dict[str, Any]:
    return dict(flattened(options, f"{section}."))


def _estimator(name: str, shape: dict[str, bool] | None = None, **options: Any) -> AlgorithmCase:
    usual = {"adv_estimator": name, "gamma": 0.9, "lam": 0.8, "norm_adv_by_std_in_grpo": True}
    return AlgorithmCase(_section("algorithm", **usual | options), shape or {})


_PARTS: dict[str, Any] = {"gdpo_reward_keys": ["format", "accuracy"], "gdpo_reward_weights": [0.5, 2.0]}
_UNSCALED: dict[str, Any] = {"norm_adv_by_std_in_grpo": False}

ESTIMATORS = {
    **{
        name: _estimator(name)
        for name in (
            *("gae", "grpo", "grpo_vectorized", "grpo_passk", "rloo", "rloo_vectorized", "opo", "gpg", "remax"),
            *("reinforce_plus_plus", "reinforce_plus_plus_baseline", "tir_optimal_token_baseline"),
        )
    },
    "optimal_token_baseline": _estimator("optimal_token_baseline", {"tool_outputs": False}),
    "gdpo": _estimator("gdpo", **_PARTS),
    "grpo-lone-response": _estimator("grpo", {"lone_response": True}),
    "grpo_vectorized-lone-response": _estimator("grpo_vectorized", {"lone_response": True}),
    "grpo-unscaled": _estimator("grpo", **_UNSCALED),
    "grpo_passk-unscaled": _estimator("grpo_passk", **_UNSCALED),
    "grpo_vectorized-unscaled": replace(
        _estimator("grpo_vectorized", **_UNSCALED), misread_as={"norm_adv_by_std_in_grpo": True}
    ),
}

KL_IN_REWARD = {
    f"{estimate}-{control}": AlgorithmCase(
        _section("algorithm", use_kl_in_reward=True, kl_penalty=estimate)
        | _section("algorithm.kl_ctrl", type=control, kl_coef=0.2, target_kl=target, horizon=40)
    )
    for estimate, control, target in (("kl", "fixed", 0.1), ("abs", "adaptive", 0.05), ("low_var_kl", "adaptive", 0.13))
}

_CORRECTION = {
    "rollout_is": None,
    "rollout_is_threshold": 1.4,
    "rollout_is_batch_normalize": False,
    "rollout_rs": None,
    "rollout_rs_threshold": None,
}


def _correction(**options: Any) -> AlgorithmCase:
    return AlgorithmCase(_section("algorithm.rollout_correction", **_CORRECTION | options))


# Each limit rejects a part of the batch.
_REJECTIONS = {
    "token_k1": "0.6_1.3",
    "token_k2": 0.1,
    "token_k3": 0.1,
    "seq_sum_k1": 2.0,
    "seq_sum_k3": 0.35,
    "seq_mean_k1": "0.95_1.1",
    "seq_mean_k2": 0.06,
    "seq_max_k3": 0.2,
}
CORRECTIONS = {
    "token": _correction(rollout_is="token"),
    "sequence": _correction(rollout_is="sequence"),
    "token-normalised": _correction(rollout_is="token", rollout_is_batch_normalize=True),
    "sequence-normalised": _correction(rollout_is="sequence", rollout_is_batch_normalize=True),
    "token-band": replace(_correction(rollout_is="token", rollout_is_threshold="0.7_1.5"), since="0.8.0"),
    **{name: _correction(rollout_rs=name, rollout_rs_threshold=limit) for name, limit in _REJECTIONS.items()},
    "all": _correction(rollout_is="token", rollout_rs="token_k1,seq_max_k2", rollout_rs_threshold="0.6_1.3,0.3"),
}

_LOSS = {
    "clip_ratio_low": 0.25,
    "clip_ratio_high": 0.35,
    "clip_ratio_c": 2.5,
    "loss_agg_mode": "token-mean",
    "entropy_coeff": 0.0,
    "use_kl_loss": False,
}
_SEQUENCE_MEAN = "seq-mean-token-mean"
_UNPADDED = "0.8.0"  # from here on, the losses take responses without padding


def _loss(
    mode: str = "vanilla", own: dict[str, Any] | None = None, since: str = _UNPADDED, **options: Any
) -> AlgorithmCase:
    chosen = _section(f"{ACTOR}.policy_loss", loss_mode=mode, **own or {})
    return AlgorithmCase(_section(ACTOR, **_LOSS | options) | chosen, weighted=True, since=since)


def _penalised(estimate: str = "k3", **options: Any) -> AlgorithmCase:
    return _loss(entropy_coeff=0.05, use_kl_loss=True, kl_loss_coef=0.3, kl_loss_type=estimate, **options)


def _bypass(loss_type: str) -> AlgorithmCase:
    correction = _CORRECTION | {"rollout_is": "token", "rollout_rs": "token_k2", "rollout_rs_threshold": 0.6}
    own = _section("rollout_correction", **correction, bypass_mode=True, loss_type=loss_type)
    return replace(_loss("bypass_mode", own), weighted=False)


# These are sums over tokens or sequences, so they cannot depend on how a batch is divided.
SEPARABLE_LOSSES = {
    "vanilla": replace(_loss(), weighted=False),
    "token-mean": _penalised(),
    "token-sum": _penalised(loss_agg_mode="token-sum", since="0.9.0"),
    "seq-mean-token-sum": _penalised(loss_agg_mode="seq-mean-token-sum"),
    "seq-mean-token-sum-norm": _penalised(loss_agg_mode="seq-mean-token-sum-norm", loss_scale_factor=20),
    _SEQUENCE_MEAN: _penalised(loss_agg_mode=_SEQUENCE_MEAN),
    "rejected-response": replace(_penalised(loss_agg_mode=_SEQUENCE_MEAN), batch_shape={"rejected_response": True}),
    "gspo": _loss("gspo", loss_agg_mode=_SEQUENCE_MEAN),
    "sapo": _loss("sapo", loss_agg_mode=_SEQUENCE_MEAN, tau_pos=0.8, tau_neg=1.3),
    "geo_mean": _loss("geo_mean", loss_agg_mode=_SEQUENCE_MEAN),
    "cispo": _loss("cispo"),
    "gpg": _loss("gpg"),
    "dppo_tv": _loss("dppo_tv"),
    "dppo_kl": _loss("dppo_kl"),
    "dro": _loss("dro", {"dro_beta": 0.4}, since="0.9.0"),
    "bypass-ppo_clip": _bypass("ppo_clip"),
    "bypass-reinforce": _bypass("reinforce"),
}
POLICY_LOSSES = {
    **SEPARABLE_LOSSES,
    # Which of the tokens in the band get clipped is random, unless all do.
    "clip_cov": _loss("clip_cov", {"clip_cov_ratio": 0.9, "clip_cov_lb": 0.2, "clip_cov_ub": 0.9}),
    "kl_cov": _loss("kl_cov", {"kl_cov_ratio": 0.2, "ppo_kl_coef": 0.7}),
    **{f"kl-{name}": _penalised(name) for name in ("kl", "k1", "abs", "mse", "k2", "low_var_kl")},
    **{f"kl-{name}-straight-through": _penalised(f"{name}+") for name in ("k1", "k3")},
    "gspo-token-mean": _loss("gspo"),
    "sapo-token-mean": replace(_loss("sapo", tau_pos=0.8, tau_neg=1.3), misread_as={"loss_agg_mode": _SEQUENCE_MEAN}),
    "one-clip-ratio": AlgorithmCase(
        {key: value for key, value in _loss(clip_ratio=0.1).options.items() if not key.endswith(("_low", "_high"))},
        since=_UNPADDED,
        misread_as={"clip_ratio": 0.2},
    ),
}

VALUE_LOSSES = {
    "token-mean": AlgorithmCase(_section("critic", cliprange_value=0.3, loss_agg_mode="token-mean"), since=_UNPADDED),
    _SEQUENCE_MEAN: AlgorithmCase(
        _section("critic", cliprange_value=0.3, loss_agg_mode=_SEQUENCE_MEAN), since=_UNPADDED
    ),
    "seq-mean-token-sum-norm": AlgorithmCase(
        _section("critic", cliprange_value=0.3, loss_agg_mode="seq-mean-token-sum-norm", loss_scale_factor=20),
        since="0.9.0",
    ),
}


def _distillation(**options: Any) -> AlgorithmCase:
    usual = {"loss_mode": "k3", "loss_max_clamp": 1.0, "use_policy_gradient": False, "distillation_loss_coef": 0.6}
    return AlgorithmCase(
        _section(ACTOR, **_LOSS) | _section("distillation.distillation_loss", **usual | options), since="0.8.0"
    )


DISTILLATION_LOSSES = {
    "alone": _distillation(use_task_rewards=False),
    "with-rewards": _distillation(use_task_rewards=True),
}
