import pytest

from ascend_hil.ranks import RankModule
from ascend_hil.stacks.catalogue import stack_named
from suites.training.models import DENSE, MOE

pytestmark = pytest.mark.usefixtures("transformers_has_qwen3_5")

probes = RankModule("suites.stack.probes", device=False, without=("verl", "fla", "causal_conv1d", "kernels"))

_BOTH = pytest.mark.parametrize("tiny", [DENSE, MOE], ids=["dense", "moe"])
_EXPERTS = ".mlp.experts."


@_BOTH
def test_attention_gets_the_text_positions(tiny, ranks, subject):
    """The behaviour that the transformers pin is there for: flash attention finds packed sequences by this one row."""
    (seen,) = ranks.run(probes.positions_that_attention_gets, tiny, (3, 4))
    found = [None if positions is None else positions.tolist() for positions in seen]
    if found == [[[0, 1, 2, 0, 1, 2, 3]]]:
        return
    shapes = [None if positions is None else positions.shape for positions in seen]
    if subject.get("transformers").commit == stack_named("pinned").pin("transformers").commit:
        pytest.fail(f"the probe fails on the pinned commit itself, so it does not hold the fix we inferred: {shapes}")
    pytest.fail(f"attention gets positions of shape {shapes}, and not the one row of text positions")


@_BOTH
def test_saving_keeps_the_published_names(tiny, ranks):
    """A saved checkpoint keeps its tensors' names, by which the bridge and vLLM find them."""
    (saved,) = ranks.run(probes.saved_names, tiny, shared=True)
    renamed = sorted(name for name in set(saved) ^ set(tiny.shapes) if _EXPERTS not in name)
    assert not renamed, f"saving changes {len(renamed)} names: {renamed[0]} ... {renamed[-1]}"


def test_saving_keeps_the_experts_stacked(ranks):
    """A saved MoE checkpoint has one tensor for all of a layer's experts, as the bridge expects."""
    (saved,) = ranks.run(probes.saved_names, MOE, shared=True)
    split = [name for name in saved if f"{_EXPERTS}0." in name]
    assert not split, f"saving splits the experts, as in {split[0]}"
    assert sum(_EXPERTS in name for name in saved) == sum(_EXPERTS in name for name in MOE.shapes)
