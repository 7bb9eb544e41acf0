import numpy as np

from ascend_hil.algorithm.advantages import advantages_of, critic_targets
from ascend_hil.algorithm.losses import kl_estimate, row_means
from suites.algorithm.cases import ESTIMATORS, KL_IN_REWARD
from suites.algorithm.questions import PLACES, asks, compare


@asks("advantages", ESTIMATORS, PLACES)
def test_advantages_follow_their_formula(case, found, measure):
    """Every counted token's advantage is right, with tools' outputs, ties, a tiny variance and an empty response."""
    expected = {"advantages": advantages_of(case.batch, case.values)}
    if case.values.adv_estimator == "gae":
        expected["returns"] = critic_targets(case.batch, case.values)
    counted = {name: values * case.batch.counted for name, values in found.items()}
    compare(measure, counted, expected)
    if measure.over_limit() and case.misread_as:
        with measure.against_known_error() as known:
            compare(known, counted, {"advantages": advantages_of(case.batch, case.misread.values)})


@asks("penalised rewards", KL_IN_REWARD, PLACES)
def test_kl_penalty_comes_off_each_tokens_reward(case, found, measure):
    """An adaptive coefficient then moves towards its target as in arXiv:1909.08593, and a fixed one stays."""
    batch, options = case.batch, case.values
    penalty = kl_estimate(options.kl_penalty, batch.old - batch.reference) * batch.counted
    mean = row_means(penalty, batch.counted).mean()
    growth = 0
    if options.type == "adaptive":
        growth = np.clip(mean / options.target_kl - 1, -0.2, 0.2) * len(penalty) / options.horizon
    expected = {
        "rewards": batch.scores - options.kl_coef * penalty,
        "actor/reward_kl_penalty": mean,
        "next coefficient": options.kl_coef * (1 + growth),
    }
    compare(measure, found, expected)
