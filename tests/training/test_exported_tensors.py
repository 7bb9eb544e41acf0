import dataclasses

import pytest

from ascend_hil.evidence import Measure
from ascend_hil.training.exports import ExportedTensor, compare_with_checkpoint
from ascend_hil.training.spec import TrainingSpec

SPEC = TrainingSpec()
WHOLE = [ExportedTensor(name, shape) for name, shape in SPEC.model.shapes.items()]


def breaches(second_rank):
    measure = Measure()
    compare_with_checkpoint(measure, SPEC, [WHOLE, second_rank])
    return measure.breaches()


def changed(ending, by):
    change = {"changed_elements": 1, "largest_change": by}
    return [dataclasses.replace(each, **change) if each.name.endswith(ending) else each for each in WHOLE]


@pytest.mark.parametrize(
    ("export", "verb"),
    [
        (WHOLE[1:], "skips"),
        ([*WHOLE, ExportedTensor("extra", (1,))], "invents"),
        ([*WHOLE, WHOLE[0]], "repeats"),
        ([ExportedTensor(WHOLE[0].name, (1,)), *WHOLE[1:]], "misshapes"),
    ],
)
def test_every_rank_must_account_for_every_key(export, verb):
    with pytest.raises(AssertionError, match=f"rank 1 {verb} 1 tensors"):
        breaches(export)


def test_only_the_shifted_norms_may_differ_and_only_by_rounding():
    assert breaches(WHOLE) == breaches(changed("linear_attn.norm.weight", 3e-8)) == []
    assert "q_norm.weight on rank 1" in breaches(changed("q_norm.weight", 3e-8))[0]
    assert "shifted norms" in breaches(changed("linear_attn.norm.weight", 1e-6))[0]
    assert "not finite" in breaches(changed("linear_attn.norm.weight", float("nan")))[0]
