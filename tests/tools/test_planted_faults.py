from pathlib import Path

import pytest

from ascend_hil.defects import load_defects
from ascend_hil.paths import root
from tools.faults.needs import why_not_covered
from tools.faults.plant import broken_text, installed_file, load_faults, plant


@pytest.mark.parametrize("fault", load_faults(), ids=lambda fault: fault.id)
def test_fault_still_fits_its_file(fault):
    if reason := why_not_covered(fault.file, fault.needs):
        pytest.skip(reason)
    assert broken_text(fault) != installed_file(fault.file).read_text()
    if Path(fault.file).suffix == ".py":
        compile(broken_text(fault), fault.file, "exec")


def test_every_open_defect_has_a_different_fault_in_its_code():
    named = {fault.defect for fault in load_faults() if fault.defect}
    assert named == {defect.id for defect in load_defects(root() / "suites") if defect.open}


def test_planting_leaves_the_installed_package_alone(tmp_path):
    file = "verl/utils/device.py"
    original = installed_file(file).read_text()
    plant(file, "broken", tmp_path)
    assert (tmp_path / file).read_text() == "broken"
    assert installed_file(file).read_text() == original
