"""verl reads the driver's version from npu-smi, and CANN's from its files."""

import pytest

from ascend_hil.checks import RankError, RankModule
from ascend_hil.node.seen_versions import CANNS, DRIVERS

pytestmark = pytest.mark.level("quick")
verl = RankModule("suites.identity.questions")

VERSIONS = ("25.5.2", "8.5.1")


@pytest.fixture
def known_node(mocked_node):
    return mocked_node.having(driver_version=VERSIONS[0], cann_version=VERSIONS[1])


@pytest.mark.parametrize("driver", DRIVERS)
def test_driver_version_is_read_whole(known_node, driver):
    """Every driver version seen in the field comes back complete, in lower case."""
    assert known_node.having(driver_version=driver).ask(verl.versions) == (driver.lower(), VERSIONS[1])


@pytest.mark.parametrize("cann", CANNS)
def test_cann_version_is_read_whole(known_node, cann):
    """Every CANN version seen in the field comes back complete, in lower case."""
    assert known_node.having(cann_version=cann).ask(verl.versions) == (VERSIONS[0], cann.lower())


@pytest.mark.parametrize("torch_npu", ["absent", "raising"])
def test_versions_need_no_torch_npu(known_node, torch_npu):
    """A process that cannot reach a device still reads both versions."""
    assert known_node.having(torch_npu=torch_npu).ask(verl.versions) == VERSIONS


@pytest.mark.parametrize("architecture", ["aarch64", "arm64", "x86_64"])
def test_cann_is_found_on_each_architecture(known_node, architecture):
    """CANN keeps its files in a folder named for the CPU, and verl finds it on both kinds."""
    assert known_node.having(architecture=architecture).ask(verl.versions) == VERSIONS


def test_other_architecture_is_refused(known_node):
    """CANN exists for no other CPU, and the error names the one that was found."""
    with pytest.raises(RankError, match=r"RuntimeError: .*riscv64"):
        known_node.having(architecture="riscv64").ask(verl.versions)


@pytest.mark.parametrize("folder", ["cann-9.1.0-beta.3", "my toolkits"])
def test_cann_is_found_outside_its_default_prefix(known_node, folder):
    """ASCEND_HOME_PATH says where CANN is (verl PR 5142)."""
    assert known_node.ask(verl.versions_with_cann_at, folder) == VERSIONS


def test_cann_is_found_at_its_default_prefix(known_node):
    """Without ASCEND_HOME_PATH, verl looks where the vendor's installer puts CANN."""
    assert known_node.ask(verl.versions_with_cann_at_its_default) == VERSIONS


def test_cann_version_is_not_taken_from_a_neighbouring_key(known_node):
    """The install file also has innerversion and compatible_version, in any order."""
    lines = [
        "innerversion=V100R001C25",
        "compatible_version=[V100R001C15]",
        "version_dir=cann",
        "version=8.5.1",
        "os=linux",
    ]
    assert known_node.ask(verl.versions_with_install_info, "\n".join(lines)) == VERSIONS
