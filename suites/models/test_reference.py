import pytest

from ascend_hil.models.shrinking import Scale
from ascend_hil.training import limits
from ascend_hil.training.reference import reference_programs
from suites.models.cases import MODELS, OF_DEFECTS

pytestmark = pytest.mark.devices(0)
effect_of_later_tokens = reference_programs.of("suites.models.causality").effect_of_later_tokens

FULL = pytest.mark.level("full")
CASES = [
    *(pytest.param(info, "eager", id=f"{info.name}-eager") for info in MODELS),
    *(pytest.param(info, "eager", id=f"{info.name}-eager", marks=FULL) for info in OF_DEFECTS),
    *(pytest.param(info, "sdpa", id=f"{info.name}-sdpa", marks=FULL) for info in (*MODELS, *OF_DEFECTS)),
]


@pytest.mark.parametrize(("info", "attention"), CASES)
def test_no_token_sees_a_later_one(info, attention, toy, ranks, measure):
    """In plain transformers. The reference has eager attention, and a job may choose SDPA."""
    [effect] = ranks.run(effect_of_later_tokens, toy(info, Scale()), attention)
    measure.at_most("effect of later tokens on a log-prob", effect, limits.TOKENS.fp32, quantity="later-tokens")
    if measure.over_limit():
        [effect] = ranks.run(effect_of_later_tokens, toy(info, Scale()), attention, True)
        with measure.against_known_error() as known:
            known.at_most("their effect under a causal mask that the caller gives", effect, limits.TOKENS.fp32)
