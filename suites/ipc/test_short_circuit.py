"""A5's drivers are numbered apart from the others': 950DT nodes run 25.1, below the floor, and verl must not mind."""

import pytest

from ascend_hil.checks import RankModule, expect
from ascend_hil.node.seen_versions import CANNS, DRIVERS

pytestmark = [pytest.mark.a5, pytest.mark.level("quick")]
verl = RankModule("suites.ipc.questions")

NEW_DRIVER, NEW_CANN = "26.0.rc1", "9.1.0"


def below_the_floor(versions):
    return [version for version, reaches in versions.items() if not reaches]


def assert_ipc(node):
    __tracebackhide__ = True
    profile = node.profile
    answer = node.ask(verl.supported)
    versions = f"driver {profile.driver_version} and CANN {profile.cann_version}"
    expect(answer is True, f"verl answers no IPC on A5, with {versions}", ipc=answer)


@pytest.mark.parametrize("driver", below_the_floor(DRIVERS))
def test_a5_has_ipc_on_a_driver_below_the_floor(mocked_node, driver):
    """The driver floor of older chips does not apply to A5."""
    assert_ipc(mocked_node.having(driver_version=driver, cann_version=NEW_CANN))


@pytest.mark.parametrize("cann", below_the_floor(CANNS))
def test_a5_has_ipc_on_a_cann_below_the_floor(mocked_node, cann):
    """The CANN floor of older chips does not apply to A5."""
    assert_ipc(mocked_node.having(driver_version=NEW_DRIVER, cann_version=cann))


@pytest.mark.parametrize("name", ["Ascend950DT_9582", "Ascend950PR_9579", "Ascend910_9589"])
def test_a5_has_ipc_below_both_floors_under_each_name(mocked_node, name):
    """950DT, 950PR and the pre-release spelling are all A5."""
    assert_ipc(mocked_node.having(soc_name=name, driver_version="25.1.rc2", cann_version="8.0.0"))


@pytest.mark.parametrize("driver", ["25.3.rc1", "25.6.rc1.b169", "25.7.rc1.6", "25.7.rc1.10"])
def test_a5_has_ipc_above_the_floors(mocked_node, driver):
    """950PR nodes run drivers above the floor, and have IPC too."""
    assert_ipc(mocked_node.having(driver_version=driver, cann_version=NEW_CANN))


@pytest.mark.parametrize("driver", ["25.1.rc2", "25.7.rc1.6"])
def test_a5_skips_the_version_check(mocked_node, driver):
    """On A5 verl never calls check_ipc_version_support, on either side of the floor."""
    calls = mocked_node.having(driver_version=driver).ask(verl.floor_checks_made)
    expect(not calls, f"verl applies the version floors to A5: it checked {calls}", floor_checks=len(calls))


def test_a5_has_ipc_on_a_driver_with_no_number(mocked_node):
    """A version that the check could not parse does not matter, since A5 skips the check."""
    assert_ipc(mocked_node.having(driver_version="NA"))
