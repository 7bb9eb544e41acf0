import pytest

from ascend_hil.checks import Mismatch
from ascend_hil.models.tiny import DENSE, MOE
from ascend_hil.training.exports import without_nesting
from ascend_hil.training.reference import reference_programs

pytestmark = [pytest.mark.usefixtures("transformers_has_qwen3_5"), pytest.mark.devices(0)]

probes = reference_programs.of("suites.stack.probes")

_BOTH = pytest.mark.parametrize("tiny", [DENSE, MOE], ids=["dense", "moe"])
_EXPERTS = ".mlp.experts."


@_BOTH
def test_attention_gets_the_text_positions(tiny, ranks):
    """The behaviour that the transformers pin is there for: flash attention finds packed sequences by this one row."""
    (seen,) = ranks.run(probes.positions_that_attention_gets, tiny, (3, 4))
    found = [None if positions is None else positions.tolist() for positions in seen]
    if found == [[[0, 1, 2, 0, 1, 2, 3]]]:
        return
    shapes = [None if positions is None else positions.shape for positions in seen]
    rotary = [[[position + 100 for position in (0, 1, 2, 0, 1, 2, 3)]]] * 3
    message = f"attention gets positions of shape {shapes}, and not the one row of text positions"
    raise Mismatch(message, positions="rotary" if found == [rotary] else "other")


@_BOTH
def test_saving_keeps_the_published_names(tiny, ranks):
    """A saved checkpoint keeps its tensors' names, by which the bridge and vLLM find them."""
    (saved,) = ranks.run(probes.saved_tensors, tiny, shared=True)
    found, published = ({name for name in names if _EXPERTS not in name} for names in (saved.names, tiny.shapes))
    if renamed := sorted(found ^ published):
        only_nested = set(map(without_nesting, found)) == published
        message = f"saving changes {len(renamed)} names: {renamed[0]} ... {renamed[-1]}"
        raise Mismatch(message, names="nested" if only_nested else "other")


def test_saving_keeps_the_experts_stacked(ranks):
    """A saved MoE checkpoint has one tensor for all of a layer's experts, as the bridge expects."""
    (saved,) = ranks.run(probes.saved_tensors, MOE, shared=True)
    if split := [name for name in saved.names if f"{_EXPERTS}0." in name]:
        experts = "split" if saved.experts_are_exact_slices else "split and changed"
        raise Mismatch(f"saving leaves the experts {experts}, as in {split[0]}", experts=experts)
    assert sum(_EXPERTS in name for name in saved.names) == sum(_EXPERTS in name for name in MOE.shapes)
