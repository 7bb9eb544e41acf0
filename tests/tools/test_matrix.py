from dataclasses import replace

import pytest

from ascend_hil.defects import KnownDefect
from ascend_hil.gate.must_pass import RequiredCheck
from ascend_hil.record.model import Check, Needs, Outcome, Run
from tools.matrix import TRANSFORMERS, VERL, checks_to_run, disagreements, selection_for

DEFECT = KnownDefect("leak", "sequences leak", "silent", True, ("fsdp/*",), "leak", (), "Pad.")


def run_with(outcome, **fields):
    check = Check("suites/fsdp/test_x.py::test_x[a5]", "x", "x", "a5", "fsdp", "standard", outcome=outcome, **fields)
    return Run("id", "0", None, 0.0, (), "standard", complete=True, checks=[check])


@pytest.mark.parametrize(
    ("run", "agrees"),
    [
        (run_with(Outcome.PASSED), True),
        (run_with(Outcome.KNOWN_DEFECT, defect="leak"), True),
        (run_with(Outcome.FAILED, defect="leak"), True),
        (run_with(Outcome.NOT_APPLICABLE), True),
        (run_with(Outcome.FAILED), False),
        (run_with(Outcome.NOT_RUN), False),
        (run_with(Outcome.NOT_RUN, message="rank 0 died\nSee the first failure, test_w."), True),
        (run_with(Outcome.PASSED, no_longer_reproduces=("leak",)), False),
    ],
)
def test_the_matrix_is_strict_both_ways(run, agrees):
    assert (not list(disagreements(run))) is agrees


def test_a_check_above_standard_runs_only_for_a_defect_that_nothing_else_shows():
    levels = {"fsdp/a": "standard", "fsdp/b": "full", "megatron/c": "full", "megatron/d": "full", "cluster/e": "quick"}
    entries = [
        RequiredCheck(f"suites/{name}", "a5", name.partition("/")[0], level, Needs()) for name, level in levels.items()
    ]
    defects = [DEFECT, replace(DEFECT, checks=("megatron/c",))]
    assert checks_to_run(entries, defects) == ["suites/fsdp/a", "suites/megatron/c"]


def test_an_older_transformers_runs_the_checks_that_load_a_model():
    checks = ["suites/ipc/test_live.py::x", "suites/megatron/test_training.py::x"]
    assert [selection_for((VERL[0], each), checks) for each in TRANSFORMERS] == [checks[1:], checks[1:], checks]
