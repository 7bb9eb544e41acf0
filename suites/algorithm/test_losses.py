from ascend_hil.algorithm import losses
from suites.algorithm.cases import DISTILLATION_LOSSES, POLICY_LOSSES, SEPARABLE_LOSSES, VALUE_LOSSES
from suites.algorithm.questions import asks, compare

WHOLE, DIVIDED = {"whole": False}, {"divided": True}


@asks("policy loss", POLICY_LOSSES, WHOLE)
def test_policy_loss_follows_its_formula(case, found, measure):
    """The loss, with its entropy bonus and KL penalty, and its gradient at every token."""
    compare(measure, found, losses.policy_loss(case))


@asks("policy loss", SEPARABLE_LOSSES, DIVIDED)
def test_policy_loss_is_the_same_in_micro_batches(case, found, measure):
    """Uneven micro-batches on two ranks add up to the loss and the gradient of the whole batch."""
    compare(measure, found, losses.policy_loss(case))


@asks("value loss", VALUE_LOSSES, WHOLE | DIVIDED)
def test_value_loss_follows_its_formula(case, found, measure):
    """The critic's clipped loss and its gradient are those of the whole batch, however it is divided."""
    compare(measure, found, losses.value_loss(case))


@asks("distillation loss", DISTILLATION_LOSSES, WHOLE | DIVIDED)
def test_distillation_loss_follows_its_formula(case, found, measure):
    """The clamped distance to the teacher and its gradient are those of the whole batch, however it is divided."""
    compare(measure, found, losses.distillation_loss(case))
