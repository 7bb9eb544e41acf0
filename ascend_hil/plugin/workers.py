"""How many workers `-n auto` starts, and how they divide the checks where every launch pays for its imports."""

import os
from collections import defaultdict
from collections.abc import Callable

import pytest
from xdist.remote import Producer
from xdist.scheduler.worksteal import MIN_PENDING, WorkStealingScheduling
from xdist.workermanage import WorkerController

from ascend_hil.lab.choice import profiles_to_simulate
from ascend_hil.lab.pool import found_pool
from ascend_hil.lab.settings import Settings
from ascend_hil.node.probe import list_devices
from ascend_hil.node.smi import simulated_profile
from ascend_hil.ranks.leases import Leases
from ascend_hil.record.model import Check

_MOST_SIMULATING = 8  # each holds its own imports of verl and Megatron, and ends no sooner than the longest check
_DEVICES_PER_WORKER = 2  # what most launches take
_SHARED_ACROSS_FILES = ("runtime", "algorithm")  # through their conftest.py
# A long launch for each check.
_UNSHARED = ("suites/fsdp/", "suites/megatron/test_training.py", "suites/megatron/test_mindspeed.py")


def auto_workers(cores: int, settings: Settings) -> int:
    if os.environ.get("PYTEST_XDIST_AUTO_NUM_WORKERS"):
        return cores  # xdist has answered with that number
    if profiles_to_simulate(settings):
        return min(cores, _MOST_SIMULATING)
    pool = found_pool(list_devices(), settings, Leases(simulated_profile()))
    return min(cores, max(len(pool.devices) // _DEVICES_PER_WORKER, 1))


def launch_group(check: Check) -> tuple[str, int]:
    """Equal for checks that may share a launch."""
    if check.id.startswith(_UNSHARED):
        return check.id, check.attempt
    return check.area if check.area in _SHARED_ACROSS_FILES else check.id.partition("::")[0], check.attempt


class GroupScheduling(WorkStealingScheduling):
    """Hands out whole groups, and steals nothing: a worker repeats each shared launch that it has not made itself.

    xdist's own loadgroup would append the group's name to every check's id.
    """

    def __init__(self, config: pytest.Config, log: Producer, planned: Callable[[str], Check | None]) -> None:
        super().__init__(config, log)
        self._planned = planned

    def check_schedule(self) -> None:
        if self.collection is None:
            return
        workers = [node for node in self.nodes if node in self.node2collection and not node.shutting_down]
        # A worker starts a check only when it knows the next one, or that there is none.
        for wanted in range(1, MIN_PENDING + 1):
            for worker in workers:
                if self.pending and len(self.node2pending[worker]) < wanted:
                    self._send_largest_group(worker, self.collection)
        for worker in workers:
            if len(self.node2pending[worker]) < MIN_PENDING:
                worker.shutdown()

    def _send_largest_group(self, worker: WorkerController, collection: list[str]) -> None:
        """The largest first, so that the run does not end with one worker in the middle of a long group."""
        groups = defaultdict(list)
        for index in self.pending:
            check = self._planned(collection[index])
            groups[launch_group(check) if check else index].append(index)
        largest = max(groups.values(), key=len)
        self.pending.sort(key=frozenset(largest).__contains__, reverse=True)
        self._send_tests(worker, len(largest))
