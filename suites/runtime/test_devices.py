"""Each device that the run was given. Other checks take whichever devices are free, and may never reach the last."""

import pytest

from ascend_hil.checks import HilError, NotRun
from ascend_hil.lab.settings import spell_devices


@pytest.mark.level("quick")
def test_every_device_copies_computes_and_joins_a_collective(every_device):
    """8 MiB come back unchanged, a matrix product is exact, and so is one all-reduce across all the devices."""
    good = [device.logical_id for device in every_device if not (device.problem or device.not_tried)]
    if bad := [f"device {device.logical_id} is bad: {device.problem}" for device in every_device if device.problem]:
        remedy = f"Have it checked, and use --devices {spell_devices(good)}." if good else "See `ascend-hil doctor`."
        raise HilError("; ".join(bad), remedy)
    if not good:
        raise NotRun(f"no device could be tried: {every_device[0].not_tried}", "See `ascend-hil doctor`.")
