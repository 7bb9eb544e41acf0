"""IPC handles between two processes on one device, without verl. The `ipc` suite checks verl's choice of path."""

import pytest

from ascend_hil.checks import RankModule
from ascend_hil.node.versions import ipc_expected

programs = RankModule("suites.runtime.programs")

MAY_REFUSE = {"a2": False, "a3": False, "a5": True}
VIEW = [[4, 6], [8, 10]]
WHOLE_AFTER_NEGATING_THE_VIEW = [[0, 1, 2, 3], [-4, 5, -6, 7], [-8, 9, -10, 11]]


@pytest.mark.explains("ipc/test_live.py::test_ipc_works*", "transfer/*ipc*")
def test_a_handle_shares_exactly_its_view_where_the_versions_allow(ranks, node, measure):
    """Past the driver and CANN floors, a handle keeps its offset and strides. Below them, sharing may raise.

    There, torch_npu only warns that it cannot export or open, so the error can be any, and as late as the first read.
    The vendor's documents disagree about A5, so a refusal there is recorded too. A wrong result always fails.
    """
    exporter, importer = ranks.run([programs.export_view, programs.open_view], devices=1)
    measure.observe("export", exporter)
    measure.observe("import", importer)
    exporter.require_judged()
    importer.require_judged()
    if ipc_expected(node.generation, node.driver_version, node.cann_version):
        refused = MAY_REFUSE[node.generation] and (exporter.declined or importer.declined)
    else:
        refused = exporter.error or importer.error
    if not refused:
        assert importer.value == VIEW
        assert exporter.value == WHOLE_AFTER_NEGATING_THE_VIEW
