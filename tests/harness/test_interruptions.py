"""However pytest itself ends, the record is true and nothing is left."""

import os
import signal

import pytest
from planted_project import Pytest, wait_until

from ascend_hil.record.model import Outcome
from ascend_hil.record.store import RECORD_NAME, load_run

SELECTION = ("-m", "a5", "-k", "first or stays or last")


@pytest.mark.parametrize(
    ("number", "on", "workers"),
    [
        (signal.SIGINT, "a5", 0),
        (signal.SIGINT, None, 1),
        (signal.SIGTERM, None, 0),
        pytest.param(signal.SIGTERM, None, 1, marks=pytest.mark.slow),  # xdist waits five seconds for its worker
        (signal.SIGHUP, None, 0),
        (signal.SIGKILL, "a5", 0),
        (signal.SIGKILL, None, 1),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_a_signal_leaves_an_incomplete_record_and_nothing_else(project, number, on, workers):
    started = Pytest(project, *SELECTION, f"-n{workers}", on=on)
    started.wait_for_a_hanging_rank()
    wait_until(lambda: started.check("test_stays[a5]").outcome is Outcome.INTERRUPTED)

    (os.killpg if number == signal.SIGINT else os.kill)(started.pid, number)
    started.finish()

    assert started.status != 0
    assert not started.run.complete
    assert [check.outcome for check in started.run.checks] == [Outcome.PASSED, Outcome.INTERRUPTED, Outcome.NOT_RUN]
    if number == signal.SIGKILL or workers:
        wait_until(lambda: not started.leftovers(), seconds=30)
    assert started.leftovers() == []


def test_a_killed_worker_is_a_crash_and_the_run_goes_on(project, tmp_path):
    """Workers must also start where the run folder is a separate argument."""
    done = Pytest(project, "-m", "a5", "-k", "first or kills or last", "-n1", "--run-dir", str(tmp_path / "run"))
    assert done.finish().status == 1, done.output
    outcomes = [check.outcome for check in load_run(tmp_path / "run").checks]
    assert outcomes == [Outcome.PASSED, Outcome.CRASHED, Outcome.PASSED]
    wait_until(lambda: not done.leftovers(), seconds=30)


def test_a_write_that_fails_stops_the_run_and_keeps_the_earlier_record(project):
    arguments = ("-m", "a5", "-k", "defect", "--repeat=6", "-q", "--tb=no", "-rN")
    whole = (Pytest(project, *arguments).finish().folder / RECORD_NAME).stat().st_size
    largest_file = ["prlimit", f"--fsize={whole * 9 // 10}"]  # room for the plan, and not for the results
    done = Pytest(project, *arguments, before=largest_file).finish()
    assert done.status != 0
    assert "cannot write" in done.output
    assert not done.run.complete
    assert len(done.run.checks) == 36
