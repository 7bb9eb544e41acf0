from dataclasses import replace

import numpy as np

from ascend_hil.algorithm.losses import accepted, importance_weights, kl_estimate, row_means
from suites.algorithm.cases import CORRECTIONS
from suites.algorithm.questions import PLACES, asks, compare


@asks("correction", CORRECTIONS, PLACES)
def test_rollout_correction_weighs_and_rejects_the_right_tokens(case, found, measure):
    """The importance weights, the mask and the reported divergence all follow from the two sets of log-probs."""
    batch, options = case.batch, case.values
    log_ratio = batch.old - batch.rollout
    kept = accepted(log_ratio, batch.counted, options)
    expected = {
        "response_mask": kept,
        "rollout_corr/kl": kl_estimate("k1", -log_ratio)[batch.counted].mean(),
        "rollout_corr/k3_kl": kl_estimate("k3", -log_ratio)[batch.counted].mean(),
    }
    if options.rollout_is:
        expected["rollout_is_weights"] = importance_weights(log_ratio, batch.counted, options)
    if options.rollout_rs:
        expected["rollout_corr/rollout_rs_masked_fraction"] = rejected = 1 - kept[batch.counted].mean()
        assert 0.1 < rejected < 0.9, "the case's limit must divide the batch"
    compare(measure, found, expected)


_TIGHT = {"algorithm.rollout_correction.rollout_is_threshold": 1.1}


@asks(
    "correction",
    {"token": replace(CORRECTIONS["token"], options=CORRECTIONS["token"].options | _TIGHT, since="0.9.0")},
    PLACES,
)
def test_metrics_of_the_weights_tell_how_many_are_truncated(case, found, measure):
    """Shares past the limit are of the weights before truncation. The rest describe those that the loss gets."""
    batch, limit = case.batch, case.values.rollout_is_threshold
    raw = np.exp(batch.old - batch.rollout)
    weights, rows = np.minimum(raw, limit)[batch.counted], row_means(raw, batch.counted)
    expected = {
        **{kind: getattr(weights, kind)() for kind in ("mean", "min", "max", "std")},
        "eff_sample_size": weights.mean() ** 2 / (weights**2).mean(),
        "ratio_fraction_high": (raw[batch.counted] > limit).mean(),
        "ratio_fraction_low": (raw[batch.counted] < 1 / limit).mean(),
        "seq_fraction_high": (rows > limit).mean(),
    }
    assert all(expected.values()), "the limit must divide the batch"
    compare(measure, found, {f"rollout_corr/rollout_is_{name}": value for name, value in expected.items()})
