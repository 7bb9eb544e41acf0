"""Every chip but A5 has IPC from driver 25.3.RC1 and CANN 8.3.RC1 on (torch_npu's memory_sharing_ipc.md)."""

import pytest

from ascend_hil.checks import RankError, RankModule
from ascend_hil.node.seen_versions import CANNS, DRIVERS

pytestmark = pytest.mark.level("quick")
verl = RankModule("suites.ipc.questions")

NEW_DRIVER, NEW_CANN = "26.0.rc1", "9.1.0"
# Made up, to stand on each side of each part of a floor. The numbers from 10 up sort wrongly as text.
AROUND_THE_DRIVER_FLOOR = {
    "24.9.0": False,
    "25.2.99": False,
    "25.2.t9": False,
    "25.3.rc0": False,
    "25.3.RC0": False,
    "25.3.RC1": True,
    "25.3.rc2": True,
    "25.3.rc10": True,
    "25.3.0": True,
    "25.3": True,
    "25.10.0": True,
    "100.0.0": True,
}
AROUND_THE_CANN_FLOOR = {
    "7.9.0": False,
    "8.2.99": False,
    "8.3.RC0": False,
    "8.3.rc1": True,
    "8.3.0": True,
    "8.10.0": True,
    "10.0.0": True,
}
ALL_DRIVERS = DRIVERS | AROUND_THE_DRIVER_FLOOR
ALL_CANNS = CANNS | AROUND_THE_CANN_FLOOR
NOT_A5 = {
    "first-generation": {"soc_name": "Ascend910ProB"},
    "310P": {"soc_name": "Ascend310P3"},
    "350": {"soc_name": "Ascend350_354f"},
    "future": {"soc_name": "Ascend960DT_96A2"},
    "no-torch_npu": {"torch_npu": "absent"},
    "raising-torch_npu": {"torch_npu": "raising"},
}


def assert_answer(node, driver, cann, expected):
    __tracebackhide__ = True
    answer = node.having(driver_version=driver, cann_version=cann).ask(verl.supported)
    assert answer is expected, f"verl answers {answer} for IPC with driver {driver} and CANN {cann}"


@pytest.mark.a2
@pytest.mark.a3
@pytest.mark.parametrize("driver", ALL_DRIVERS)
def test_driver_floor(mocked_node, driver):
    """With a new CANN, there is IPC exactly from driver 25.3.RC1 on."""
    assert_answer(mocked_node, driver, NEW_CANN, ALL_DRIVERS[driver])


@pytest.mark.a2
@pytest.mark.a3
@pytest.mark.parametrize("cann", ALL_CANNS)
def test_cann_floor(mocked_node, cann):
    """With a new driver, there is IPC exactly from CANN 8.3.RC1 on."""
    assert_answer(mocked_node, NEW_DRIVER, cann, ALL_CANNS[cann])


@pytest.mark.parametrize(
    ("driver", "cann", "expected"),
    [
        ("25.3.rc1", "8.3.RC1", True),
        ("25.3.rc0", "8.3.RC1", False),
        ("25.3.rc1", "8.3.RC0", False),
        ("25.1.rc2", "8.0.0", False),
    ],
    ids=["at-both", "old-driver", "old-cann", "both-old"],
)
@pytest.mark.parametrize("chip", NOT_A5)
def test_other_and_unknown_chips_need_both_floors(mocked_node, chip, driver, cann, expected):
    """Only A5 is exempt: a chip that verl does not know, or cannot see, must reach both floors."""
    assert_answer(mocked_node.having(**NOT_A5[chip]), driver, cann, expected)


@pytest.mark.a2
@pytest.mark.a3
def test_version_check_is_made_once_with_what_was_read(mocked_node):
    """The sibling of the short-circuit: on these chips the same watch sees the call."""
    node = mocked_node.having(driver_version="25.5.0", cann_version="8.3.RC1")
    assert node.ask(verl.floor_checks_made) == [("25.5.0", "8.3.rc1")]


@pytest.mark.parametrize("field", ["driver_version", "cann_version"])
def test_version_with_no_number_is_refused(mocked_node, field):
    """Where the floors apply, a version that cannot be compared is an error that quotes it, and not a guess."""
    with pytest.raises(RankError, match=r"RuntimeError: .*\bna\b"):
        mocked_node.having(soc_name="Ascend310P3", **{field: "NA"}).ask(verl.supported)
