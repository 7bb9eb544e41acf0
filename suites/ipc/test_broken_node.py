"""A node that cannot be read gives an error with its cause, and never a quiet yes or no."""

import pytest

from ascend_hil.checks import RankError, RankModule

pytestmark = pytest.mark.level("quick")
verl = RankModule("suites.ipc.questions")

CAUSES = {
    "no-npu-smi": ("FileNotFoundError", "npu-smi"),
    "no-driver-version": ("RuntimeError", "Software Version"),
    "driver-line-cut-short": ("RuntimeError", "Software Version"),
    "no-cann": ("RuntimeError", "path does not exist"),
    "no-install-info": ("RuntimeError", "ascend_toolkit_install.info"),
    "no-cann-version": ("RuntimeError", "version in CANN"),
}


def assert_caused_by(error, kind, words):
    __tracebackhide__ = True
    raised = error.raised
    assert raised.kind == "RuntimeError", f"verl raises {raised}"
    assert raised.cause is not None, f"verl drops the cause of {raised}"
    assert raised.cause.kind == kind, f"the cause is {raised.cause}"
    assert words in raised.message, f"the error does not say {words!r}: {raised}"


@pytest.mark.parametrize("visible", [None, "4,5"], ids=["unset", "listed"])
@pytest.mark.parametrize(("code", "status"), [(-8005, 187), (-8020, 172)], ids=["dcmi-failed", "device-in-use"])
def test_failing_npu_smi_is_an_error_with_its_cause(mocked_node, code, status, visible):
    """When npu-smi fails for every card, verl raises a RuntimeError that keeps the command and its exit status."""
    node = mocked_node.having(smi_failure=code, environment={"ASCEND_VISIBLE_DEVICES": visible})
    with pytest.raises(RankError) as caught:
        node.ask(verl.supported)
    assert_caused_by(caught.value, "CalledProcessError", f"exit status {status}")


@pytest.mark.parametrize("damage", CAUSES)
def test_missing_file_is_an_error_with_its_cause(mocked_node, damage):
    """Without npu-smi, CANN's install file or a version in either, verl raises a RuntimeError that says which."""
    with pytest.raises(RankError) as caught:
        mocked_node.ask(verl.supported_after, damage)
    assert_caused_by(caught.value, *CAUSES[damage])
