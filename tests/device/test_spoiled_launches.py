"""A case that breaks the device, as an asynchronous error does on the real torch_npu, among others that are sound."""

import json
import textwrap
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import get_ident

import pytest

from ascend_hil.lab import batches
from ascend_hil.ranks.failures import RankError
from ascend_hil.ranks.program import Rank
from ascend_hil.record.model import Fault


class Launches:
    """Stands in for `ranks`. A rank is a thread, and its device works until a case says otherwise."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.starts = folder, []
        monkeypatch.setattr(batches, "_require_a_working_device", self.try_the_device)

    def run(self, program, start, *args, count, shared):
        self.starts.append(start)
        (folder := self.folder / str(start)).mkdir()
        self.broken = set()
        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(lambda index: program(Rank(index, count, 0, folder), start, *args), range(count)))

    def try_the_device(self, number):
        if get_ident() in self.broken:
            raise RuntimeError("the device has stopped")

    def program(self, rank, start, breaking):
        def case(number):
            if (rank.index, number) in breaking:
                self.broken.add(get_ident())
            return number

        return batches.attempt_from(rank, start, {number: partial(case, number) for number in range(8)})


@pytest.fixture
def launches(tmp_path, monkeypatch):
    return Launches(tmp_path, monkeypatch)


def test_sound_cases_share_one_launch(launches):
    (outcomes,) = batches.outcomes_of(launches, launches.program, set())
    assert [outcome.value for outcome in outcomes.values()] == list(range(8))
    assert launches.starts == [0]


def test_the_case_that_breaks_one_ranks_device_fails_and_the_rest_get_a_new_launch(launches):
    first, second = batches.outcomes_of(launches, launches.program, {(1, 2)}, count=2)
    assert [outcome.value for outcome in first.values()] == list(range(8))
    assert [str(each) for each in second.values() if each.error] == [str(second[2])]
    assert "has stopped" in second[2].error
    assert launches.starts == [0, 3]


def test_launches_are_limited_and_the_cases_left_over_are_not_judged(launches):
    (outcomes,) = batches.outcomes_of(launches, launches.program, {(0, number) for number in range(8)})
    assert len(launches.starts) == batches.MOST_LAUNCHES
    with pytest.raises(RankError) as failure:
        outcomes[7].require_judged()
    assert failure.value.fault is Fault.ENVIRONMENT


@pytest.mark.slow
def test_the_real_wheel_is_noticed_dropping_work(on_the_wheel):
    """The fake CANN lacks this kernel, which at level 2 the wheel calls from its task queue."""
    program = """
        import json, pathlib, torch, torch_npu
        from ascend_hil.ranks.program import Rank
        from ascend_hil.lab.batches import attempt_from

        x = torch.full((4,), 7.0, device="npu")
        cases = {
            "before": lambda: x.clone().tolist(),
            "lacking": lambda: torch_npu.npu_fast_gelu(x).shape,
            "after": lambda: x.clone().tolist(),
        }
        batch = attempt_from(Rank(0, 1, 0, pathlib.Path()), 0, cases)
        dropped = x.neg().clone().tolist() != [-7.0] * 4
        before, lacking = batch.outcomes.values()
        print(json.dumps([before.value, lacking.raised.fault, batch.left, dropped]))
    """
    output = on_the_wheel("-c", textwrap.dedent(program), TASK_QUEUE_ENABLE="2").output
    assert json.loads(output.splitlines()[-1]) == [[7.0] * 4, "harness", ["after"], True]
