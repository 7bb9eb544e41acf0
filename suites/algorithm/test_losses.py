from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from ascend_hil.algorithm import losses
from suites.algorithm.cases import DISTILLATION_LOSSES, DIVIDED_ROWS, POLICY_LOSSES, SEPARABLE_LOSSES, VALUE_LOSSES
from suites.algorithm.questions import asks, compare

WHOLE, DIVIDED = {"whole": False}, {"divided": True}


@asks("policy loss", POLICY_LOSSES, WHOLE)
def test_policy_loss_follows_its_formula(case, found, measure):
    """The loss, with its entropy bonus and KL penalty, and its gradient at every token."""
    compare(measure, found, losses.policy_loss(case))
    if measure.over_limit() and case.misread_as:
        with measure.against_known_error() as known:
            compare(known, found, losses.policy_loss(case.misread))


@asks("policy loss", SEPARABLE_LOSSES, DIVIDED)
def test_policy_loss_is_the_same_in_micro_batches(case, found, measure):
    """Uneven micro-batches on two ranks add up to the loss and the gradient of the whole batch."""
    compare(measure, found, losses.policy_loss(case))
    if measure.over_limit() and case.values.loss_mode == "geo_mean":
        with measure.against_known_error() as known:
            compare(known, found, losses.policy_loss(_with_a_mean_for_each_micro_batch(case)))


def _with_a_mean_for_each_micro_batch(case):
    """That gives a row of a short micro-batch more weight, as a higher importance would."""
    sizes = np.array([len(rows) for rank in DIVIDED_ROWS for rows in rank for _ in rows])
    importance = case.batch.importance * (len(sizes) / sizes / len(DIVIDED_ROWS))[:, None]
    return SimpleNamespace(batch=replace(case.batch, importance=importance), values=case.values, weighted=True)


@asks("value loss", VALUE_LOSSES, WHOLE | DIVIDED)
def test_value_loss_follows_its_formula(case, found, measure):
    """The critic's clipped loss and its gradient are those of the whole batch, however it is divided."""
    compare(measure, found, losses.value_loss(case))


@asks("distillation loss", DISTILLATION_LOSSES, WHOLE | DIVIDED)
def test_distillation_loss_follows_its_formula(case, found, measure):
    """The clamped distance to the teacher and its gradient are those of the whole batch, however it is divided."""
    compare(measure, found, losses.distillation_loss(case))
