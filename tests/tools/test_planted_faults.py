from pathlib import Path

import pytest

from ascend_hil.errors import HilError
from tools.faults.plant import broken_text, installed_file, load_faults, plant


@pytest.mark.parametrize("fault", load_faults(), ids=lambda fault: fault.id)
def test_fault_still_fits_its_file(fault):
    try:
        original = installed_file(fault.file).read_text()
    except HilError as error:
        pytest.skip(str(error))
    assert broken_text(fault) != original
    if Path(fault.file).suffix == ".py":
        compile(broken_text(fault), fault.file, "exec")


def test_planting_leaves_the_installed_package_alone(tmp_path):
    file = "verl/utils/device.py"
    original = installed_file(file).read_text()
    plant(file, "broken", tmp_path)
    assert (tmp_path / file).read_text() == "broken"
    assert installed_file(file).read_text() == original
