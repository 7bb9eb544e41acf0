"""A neighbour fills the small disk that the test has mounted at TMPDIR, and the run goes on."""

import os
import shutil
import tempfile

import pytest

from ascend_hil.ranks import RankModule

programs = RankModule("suites.runtime.programs")


def test_meanwhile_the_disk_fills():
    free = shutil.disk_usage(tempfile.gettempdir()).free
    assert free < 32 << 20
    os.posix_fallocate(tempfile.mkstemp()[0], 0, free)


@pytest.mark.parametrize("case", range(3))
def test_later(ranks, case):
    assert ranks.run(programs.hold, 0) == [None]
    print("from the check")
