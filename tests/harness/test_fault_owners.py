"""A failure counts against the subject only if the subject can have caused it, and one cause is one failure."""

import shlex
import subprocess
from collections import Counter

import pytest
from planted_project import Pytest

from ascend_hil.plugin.outcomes import outcome_of
from ascend_hil.ranks.failures import NodeLost, Raised, RankError
from ascend_hil.record.model import Fault, Outcome, Raise

CHECKS = ("suites/runtime/blamed.py", "-m", "a5")


@pytest.fixture(scope="module")
def ended(project_with_torch, tmp_path_factory):
    long_folder = tmp_path_factory.mktemp("tmp") / ("long" * 30)
    long_folder.mkdir()
    return Pytest(project_with_torch, *CHECKS, "-k", "not overflow", environment={"TMPDIR": str(long_folder)}).finish()


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("misspell_a_name", Fault.HARNESS),
        ("misspell_an_attribute", Fault.HARNESS),
        ("misspell_a_function", Fault.HARNESS),
        ("take_too_many_arguments", Fault.HARNESS),
        ("no_such_program", Fault.HARNESS),
        ("use_what_is_not_modelled", Fault.HARNESS),
        ("use_a_dtype_that_the_cpu_lacks", Fault.HARNESS),
        ("call_a_missing_operator", Fault.HARNESS),
        ("fill_the_disk", Fault.ENVIRONMENT),
        ("kill_the_supervisor", Fault.ENVIRONMENT),
    ],
)
@pytest.mark.slow
def test_what_the_subject_did_not_cause_is_an_error(ended, name, fault):
    check = ended.check(f"-{name}]")
    assert (check.outcome, check.fault) == (Outcome.ERROR, fault), check.message


@pytest.mark.parametrize(
    ("name", "kind", "origin"),
    [
        ("pass_a_host_tensor", "NotImplementedError", None),
        ("trip_over_a_wrong_value", "AttributeError", None),
        ("assert_about_the_subject", "AssertionError", None),
        ("reach_a_mistake_of_the_subject", "NameError", "verl/__init__.py:misspelt"),
    ],
)
@pytest.mark.slow
def test_what_the_subject_may_have_caused_is_its_failure(ended, name, kind, origin):
    check = ended.check(f"-{name}]")
    assert (check.outcome, check.fault) == (Outcome.FAILED, Fault.SUBJECT), check.message
    assert check.raised == Raise(kind, origin or f"suites/runtime/mistakes.py:{name}")


@pytest.mark.slow
def test_a_long_tmpdir_leaves_room_for_sockets(ended):
    check = ended.check("-listen_in_the_temporary_folder]")
    assert check.outcome is Outcome.PASSED, check.message


def test_a_node_that_the_ray_driver_reports_lost_stays_the_environment_s_fault():
    raised = Raised.of(NodeLost("node worker was lost"))
    assert outcome_of(RankError(str(raised), "", raised)) == (Outcome.ERROR, Fault.ENVIRONMENT)


def outcomes(done, name):
    return Counter(check.outcome for check in done.run.checks if name in check.id)


@pytest.mark.slow
def test_one_cause_is_one_failure(ended):
    assert outcomes(ended, "shared_hang") == {Outcome.TIMED_OUT: 1, Outcome.NOT_RUN: 2}
    assert outcomes(ended, "renamed_function") == {Outcome.ERROR: 1, Outcome.NOT_RUN: 1}
    assert outcomes(ended, "moved_feature") == {Outcome.ERROR: 1, Outcome.NOT_RUN: 2}


def test_workers_count_it_once_between_them(project):
    done = Pytest(project, *CHECKS, "-k", "moved_feature", "-n2", "--dist=load").finish()
    assert outcomes(done, "moved_feature") == {Outcome.ERROR: 1, Outcome.NOT_RUN: 2}


def with_mounts(script):
    """A prefix for a command that sees these mounts, in a namespace of its own."""
    prefix = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", f'{script} && exec "$@"', "sh"]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("the kernel allows no private mounts")
    return prefix


def test_a_full_dev_shm_is_the_environment_s_fault(project):
    small = with_mounts("mount -t tmpfs -o size=2m none /dev/shm")
    [check] = Pytest(project, *CHECKS, "-k", "overflow", before=small).finish().run.checks
    assert (check.outcome, check.fault) == (Outcome.ERROR, Fault.ENVIRONMENT), check.message
    assert "--shm-size" in check.message


def test_a_disk_that_fills_stops_the_run_with_its_remedy(project, tmp_path):
    small = with_mounts(f"mount -t tmpfs -o size=20m none {shlex.quote(str(tmp_path))}")
    arguments = ["suites/runtime/fills_the_disk.py", "-m", "a5", f"--run-dir={tmp_path / 'run'}"]
    done = Pytest(project, *arguments, environment={"TMPDIR": str(tmp_path)}, before=small).finish()
    errors = [line for line in done.output.splitlines() if line.startswith("ERROR: ")]
    assert done.status not in (0, pytest.ExitCode.INTERNAL_ERROR), done.output
    assert len(errors) == 1 and "No space left" in errors[0], done.output
    assert "Traceback" not in done.output, done.output
