from suites.algorithm.cases import CORRECTIONS
from suites.algorithm.corrections import accepted, importance_weights, kl_estimate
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
