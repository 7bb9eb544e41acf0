from ascend_hil.record.model import Check, Outcome, Run
from tools.steady import differences, manner


def run_of(**checks):
    made = [Check(name, name, name, "a5", "fsdp", "standard", **fields) for name, fields in checks.items()]
    return Run("id", "0", None, 0.0, (), "standard", complete=True, checks=made)


PASSED, FAILED = {"outcome": Outcome.PASSED}, {"outcome": Outcome.FAILED}


def test_order_is_no_difference():
    assert list(differences([run_of(a=PASSED, b=FAILED), run_of(b=FAILED, a=PASSED)])) == []


def test_another_outcome_another_defect_and_absence_are_differences():
    runs = [run_of(a=PASSED, b=FAILED, c=PASSED)] * 2 + [run_of(a=FAILED, b=FAILED | {"defect": "leak"})]
    assert list(differences(runs)) == [
        "a: passed in run 1, 2; failed in run 3",
        "b: failed in run 1, 2; failed leak in run 3",
        "c: passed in run 1, 2; absent in run 3",
    ]


def test_ten_runs_take_every_manner():
    manners = {tuple(option.partition("=")[0] for option in manner(number)) for number in range(1, 11)}
    assert manners == {(), ("-n2",), ("--shuffle", "--no-reuse"), ("-n2", "--shuffle", "--no-reuse")}
