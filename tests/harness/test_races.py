"""A race that the simulated device logs fails its check, and is blamed on the code that made it."""

from hypothesis import given, settings
from hypothesis import strategies as st
from planted_project import Pytest

from ascend_hil.ranks.races import races_in
from ascend_hil.record.model import Fault, Outcome

FILES = ("verl/utils/a.py", "megatron/core/b.py", "torch/optim/adam.py", "torch_npu/_races.py", "suites/fsdp/c d.py")
STACKS = st.lists(st.sampled_from(FILES), max_size=4)


def report(earlier, later, stream=1):
    stacks = ["".join(f"    {file}:9 in <lambda>\n" for file in each) or "    (none)\n" for each in (earlier, later)]
    first, second = f"write by x on stream {stream}\n{stacks[0]}", f"read by y on the host\n{stacks[1]}"
    return f"race: no wait\n  earlier {first}  later {second}\n"


@settings(max_examples=50)
@given(STACKS, STACKS)
def test_the_subject_is_blamed_unless_both_accesses_are_ours(tmp_path_factory, earlier, later):
    log = tmp_path_factory.getbasetemp() / "races"
    log.write_text(report(earlier, later) + report(earlier, later, stream=2))
    [race] = races_in(log)
    subjects = [file for file in (*earlier, *later) if file.startswith(("verl", "megatron"))]
    both_are_ours = not subjects and FILES[-1] in earlier and FILES[-1] in later
    assert race.fault is (Fault.HARNESS if both_are_ours else Fault.SUBJECT)
    assert not subjects or race.origin == f"{subjects[0]}:<lambda>"
    assert race.report == report(earlier, later).rstrip()


def test_a_race_fails_a_check_whose_values_are_right(project):
    run = Pytest(project, "suites/runtime/racing.py", on="a5").finish().run
    by_case = {check.id.partition("[a5-")[2][:-1]: check for check in run.checks}
    assert {case: (check.outcome, check.fault) for case, check in by_case.items()} == {
        "new": (Outcome.FAILED, Fault.SUBJECT),
        "ours": (Outcome.ERROR, Fault.HARNESS),
        "known": (Outcome.KNOWN_DEFECT, Fault.SUBJECT),
        "known-and-new": (Outcome.FAILED, Fault.SUBJECT),
        "then-skipped": (Outcome.FAILED, Fault.SUBJECT),
    }
    assert by_case["new"].message.count("on stream 1, at verl/new.py:7") == 2
    assert "torch/utils.py:3 in inner" in by_case["new"].traceback
