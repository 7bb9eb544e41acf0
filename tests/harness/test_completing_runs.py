"""`--complete` finishes a run that stopped, from its archive alone."""

import pytest
from planted_project import Pytest

from ascend_hil.cli import main
from ascend_hil.record.model import Outcome


@pytest.fixture(scope="module")
def archive(project):
    stopped = Pytest(project, "-m", "a5", "-k", "first or other or last", "--devices=0-1", "-x").finish()
    assert [check.outcome for check in stopped.run.checks] == [Outcome.PASSED, Outcome.FAILED, Outcome.NOT_RUN]
    assert not stopped.run.complete
    assert main(["pack", str(stopped.folder), "-o", str(stopped.notes / "run.zip")]) == 0
    return stopped.notes / "run.zip"


@pytest.mark.parametrize("workers", [0, 1])
def test_only_what_did_not_run_is_run_with_the_same_options(project, archive, workers):
    done = Pytest(project, f"--complete={archive}", f"-n{workers}").finish()
    assert (done.status, done.run.complete) == (0, True)
    assert done.run.checks == [done.check("test_last[a5]")]
    assert "--devices=0-1" in done.run.arguments and "--devices=0-1" in done.run.checks[0].reproduce
    assert "1 check failed there and will not run again" in done.output


def test_a_record_that_is_not_there_is_one_error(project):
    done = Pytest(project, "--complete=nowhere.zip").finish()
    assert done.status == pytest.ExitCode.USAGE_ERROR
    assert done.output.strip().splitlines() == [
        "ERROR: --complete: cannot read the run record nowhere.zip: No such file or directory. Check the path."
    ]


def test_a_node_with_another_driver_is_refused_before_anything_runs(project):
    first = Pytest(project, "--node=a2", "-k", "first").finish()
    done = Pytest(project, f"--complete={first.folder}", "--node=a2-old-driver", "-k", "last").finish()
    assert done.status == pytest.ExitCode.USAGE_ERROR
    assert "the driver differs between the runs: 25.5.1, 24.1.rc2" in done.output
