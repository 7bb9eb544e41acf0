"""A pass needs a call that ran and returned, whatever pytest's options and plugins make of it."""

import pytest
from new_python import python
from planted_project import Pytest

from ascend_hil.record.model import Outcome
from ascend_hil.record.store import load_run

CHECKS = ("suites/runtime/unearned.py", "-m", "a5")
MEDDLER = ("-p", "suites.runtime.meddler")


@pytest.mark.parametrize(
    ("arguments", "environment", "recorded"),
    [
        (["--setup-plan"], {}, "--setup-plan"),
        ([], {"PYTEST_ADDOPTS": "--setup-only -n1"}, "--setup-only"),
        (["-o", "addopts=--setup-plan --strict-markers"], {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, "--setup-plan"),
        (MEDDLER, {"PLANTED_MEDDLING": "skips"}, MEDDLER[1]),
    ],
    ids=["option", "variable", "addopts", "plugin"],
)
def test_a_check_that_was_not_called_is_not_run(project, arguments, environment, recorded):
    done = Pytest(project, *CHECKS, *arguments, environment=environment).finish()
    assert done.status == 1, done.output
    assert {check.outcome for check in done.run.checks} == {Outcome.NOT_RUN}
    assert recorded in done.run.arguments


@pytest.mark.parametrize("arguments", [("-k", "not wrong and not limit"), MEDDLER], ids=["xfail", "swallowed"])
def test_only_the_sound_check_passes(project, arguments):
    done = Pytest(project, *CHECKS, *arguments, environment={"PLANTED_MEDDLING": "swallows"}).finish()
    assert done.status == 1, done.output
    sound, *others = done.run.checks
    assert (sound.outcome, sound.needs.devices) == (Outcome.PASSED, 0)
    assert {check.outcome for check in others} == {Outcome.FAILED, Outcome.ERROR}


@pytest.mark.slow
def test_run_from_another_folder_takes_the_suites_and_never_the_user_s_tests(project, tmp_path):
    (tmp_path / "test_mine.py").write_text("def test_prints(): pass")
    (tmp_path / "conftest.py").write_text("raise SystemExit('the conftest.py of the user was loaded')")

    def run(name, *arguments):
        options = ["--verl", project / "subject", "--run-dir", name, "-m", "a5", *arguments]
        python("-m", "ascend_hil", "run", *options, cwd=tmp_path, PYTHONPATH=str(project))
        return [check.id.partition("::")[2] for check in load_run(tmp_path / name).checks]

    values = ["--ignore", "suites/megatron", "--deselect", "suites/runtime/test_planted.py::test_first"]
    assert run("values", *values, "-k", "test_prints or test_first", "-n1") == ["test_prints[a5]"]
    assert run("target", *values, "suites/runtime/unearned.py::test_sound[a5]") == ["test_sound[a5]"]
