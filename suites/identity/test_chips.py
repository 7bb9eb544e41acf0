"""verl's generation for each chip, against the vendor's table of SoC names."""

import pytest

from ascend_hil.checks import RankModule, expect
from ascend_hil.node.generations import OTHER, soc_names

pytestmark = pytest.mark.level("quick")
verl = RankModule("suites.identity.questions")

OUR_CHIPS = [pytest.param(name, marks=getattr(pytest.mark, of)) for name, of in soc_names().items() if of != OTHER]
OTHER_CHIPS = [name for name, of in soc_names().items() if of == OTHER]
# Made up. Each is one step from a real name, where a rule that matches too much would take it for that one.
UNKNOWN_CHIPS = (
    "Ascend910",
    "Ascend910C1",
    "Ascend910_9491",
    "Ascend910_9691",
    "Ascend951DT_9582",
    "Ascend960DT_96A2",
    "Ascend920_9391",
    "Ascend920_9501",
    "Ascend8910B1",
    "Ascend8910_9391",
    "Ascend8910_9581",
    "A3G3",
    "B2G3",
    "",
)


def assert_called(mocked_node, name, expected):
    __tracebackhide__ = True
    answer = mocked_node.having(soc_name=name).ask(verl.generation)
    expect(answer == expected, f"verl calls {name!r} {answer}, and it is {expected}", generation=answer)


@pytest.mark.parametrize("name", OUR_CHIPS)
def test_chip_gets_its_generation(mocked_node, generation, name):
    """Every A2, A3 and A5 name that the vendor defines is classified as that generation."""
    assert_called(mocked_node, name, generation.upper())


@pytest.mark.a2
@pytest.mark.parametrize("name", ["A2G1", "A2G2", "A2G4"])
def test_overseas_name_is_a2(mocked_node, name):
    """The overseas driver renames every 910B<x> to A2G<x>, and the chip is still an A2."""
    assert_called(mocked_node, name, "A2")


@pytest.mark.parametrize("name", OTHER_CHIPS)
def test_other_family_gets_no_generation(mocked_node, name):
    """First-generation 910, 310 and 350 chips are MAX_VERSION, and never taken for A2, A3 or A5."""
    assert_called(mocked_node, name, "MAX_VERSION")


@pytest.mark.parametrize("name", UNKNOWN_CHIPS, ids=lambda name: name or "empty")
def test_unknown_chip_gets_no_generation(mocked_node, name):
    """A future chip is MAX_VERSION, however close its name is to a known one."""
    assert_called(mocked_node, name, "MAX_VERSION")


@pytest.mark.parametrize("torch_npu", ["absent", "raising"])
def test_no_usable_torch_npu_gives_none(mocked_node, torch_npu):
    """Without torch_npu, or with one that cannot name its device, the generation is NONE."""
    assert mocked_node.having(torch_npu=torch_npu).ask(verl.generation) == "NONE"


def test_generations_compare_in_order(mocked_node):
    """Callers may compare generations: NONE is below A2, A3 and A5, and an unknown chip is above them."""
    numbers = mocked_node.ask(verl.generations)
    assert numbers["NONE"] < numbers["A2"] < numbers["A3"] < numbers["A5"] < numbers["MAX_VERSION"]
