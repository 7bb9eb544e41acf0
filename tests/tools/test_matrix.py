import pytest

from ascend_hil.defects import KnownDefect
from ascend_hil.record.model import Check, Outcome, Run
from tools.matrix import TRANSFORMERS, VERL, disagreements, table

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
        (run_with(Outcome.PASSED, no_longer_reproduces=("leak",)), False),
    ],
)
def test_the_matrix_is_strict_both_ways(run, agrees):
    assert (not list(disagreements(run))) is agrees


def test_the_table_says_what_ran():
    shown, passed = run_with(Outcome.KNOWN_DEFECT, defect="leak"), run_with(Outcome.PASSED)
    by_verl = [[run_with(Outcome.NOT_APPLICABLE)] * 3, [shown] * 3, [passed, passed, shown], [passed] * 3]
    runs = {
        (verl, t): run
        for verl, row in zip(VERL, by_verl, strict=True)
        for t, run in zip(TRANSFORMERS, row, strict=True)
    }
    assert table([DEFECT], runs).endswith("| silent | - | **yes** | **with 5.10.4** | no | open |\n")
