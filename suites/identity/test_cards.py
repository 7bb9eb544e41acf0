"""verl must ask npu-smi about a card that exists. Containers often see only some of a node's cards."""

import pytest

from ascend_hil.checks import RankModule, traits_of

pytestmark = pytest.mark.level("quick")
verl = RankModule("suites.identity.questions")

# What the container runtime accepts, each mounting chips 4 and 5: the docs of Ascend/mind-cluster.
FORMS = {
    "unset": None,
    "empty": "",
    "range": "4-5",
    "range-and-id": "4-4,5",
    "npu-names": "npu-4,npu-5",
    "chip-names": "Ascend910-4,Ascend910-5",
    "void": "void",
}


def assert_driver_is_read(mocked_node, cards, visible):
    __tracebackhide__ = True
    container = mocked_node.having(cards=cards, environment={"ASCEND_VISIBLE_DEVICES": visible})
    driver, _ = container.ask(verl.versions)
    assert driver == container.profile.driver_version.lower()


@pytest.mark.parametrize("visible", [*FORMS.values(), "1,4"], ids=[*FORMS, "list"])
def test_driver_is_read_where_card_1_exists(mocked_node, visible):
    """With card 1 present, no form of ASCEND_VISIBLE_DEVICES gets in the way."""
    assert_driver_is_read(mocked_node, [1, 4, 5], visible)


@pytest.mark.a2
@pytest.mark.a5
@pytest.mark.parametrize("visible", ["0", "5", "4,5", "7,2", "15"])
def test_driver_is_read_from_a_listed_card(mocked_node, visible):
    """Without card 1, the ids in ASCEND_VISIBLE_DEVICES lead to a card (verl issue 6773)."""
    assert_driver_is_read(mocked_node, sorted(map(int, visible.split(","))), visible)


@pytest.mark.a3
@pytest.mark.parametrize("visible", ["0,1", "8,9", "9", "14,15", "4,5,10,11"])
def test_driver_is_read_from_the_card_of_a_listed_die(mocked_node, visible):
    """On A3 the variable lists dies, and dies 2n and 2n+1 are on card n."""
    assert_driver_is_read(mocked_node, sorted({int(die) // 2 for die in visible.split(",")}), visible)


@pytest.mark.parametrize("visible", FORMS.values(), ids=FORMS)
def test_driver_is_read_without_card_1_or_a_plain_list(mocked_node, generation, visible):
    """Without card 1, the driver is read whatever form ASCEND_VISIBLE_DEVICES has (verl issue 6773)."""
    cards_of_chips_4_and_5 = sorted({chip // traits_of(generation).chips_per_card for chip in (4, 5)})
    assert_driver_is_read(mocked_node, cards_of_chips_4_and_5, visible)
