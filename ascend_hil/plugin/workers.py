"""How many workers a run starts, and how they divide the checks on a node whose devices they share."""

import os
from collections import defaultdict
from collections.abc import Callable

import pytest
from xdist.remote import Producer
from xdist.scheduler.worksteal import MIN_PENDING, WorkStealingScheduling
from xdist.workermanage import WorkerController

from ascend_hil.lab.pool import found_pool
from ascend_hil.lab.settings import Settings, profiles_to_simulate
from ascend_hil.node.probe import list_devices
from ascend_hil.node.smi import simulated_profile
from ascend_hil.plugin.estimates import Estimates, launch_group
from ascend_hil.plugin.state import is_worker
from ascend_hil.ranks.leases import Leases
from ascend_hil.record.model import Check

_MAX_SIMULATED_WORKERS = 8  # a run ends no sooner than its longest check


def left_to_us(config: pytest.Config) -> bool:
    """Whether nothing says how many workers there are, or needs the checks in pytest's own process."""
    option = config.option
    if not hasattr(option, "numprocesses"):  # xdist is not loaded, as under `-o addopts=`
        return False
    uncaptured = config.getoption("capture", "no") == "no"  # `-p no:capture` removes the option
    in_process = option.usepdb or option.trace or uncaptured or config.invocation_params.plugins
    return option.numprocesses is None and not (option.tx or option.dist == "no" or in_process or is_worker(config))


def default_workers(settings: Settings) -> int | None:
    """Side by side on a node that is found. A single worker would add nothing to pytest's own process."""
    if settings.ray or profiles_to_simulate(settings):
        return None
    workers = auto_workers(len(os.sched_getaffinity(0)), settings)
    return workers if workers > 1 else None


def auto_workers(cores: int, settings: Settings) -> int:
    if exported := os.environ.get("PYTEST_XDIST_AUTO_NUM_WORKERS"):
        return int(exported) if exported.isdecimal() else cores
    if profiles_to_simulate(settings):
        return min(cores, _MAX_SIMULATED_WORKERS)
    pool = found_pool(list_devices(), settings, Leases(simulated_profile()))
    return min(cores, len(pool.devices) + 1)  # so that one can compute a reference while all devices are in use


class GroupScheduling(WorkStealingScheduling):
    """Hands out whole groups, and steals nothing: a second worker would only wait for the first one's launch.

    xdist's own loadgroup would append the group's name to every check's id.
    """

    def __init__(
        self, config: pytest.Config, log: Producer, planned: Callable[[str], Check | None], estimates: Estimates | None
    ) -> None:
        """Without `estimates`, the groups go in the order of the checks."""
        super().__init__(config, log)
        self._planned = planned
        self._estimates = estimates

    def check_schedule(self) -> None:
        if self.collection is None:
            return
        workers = [node for node in self.nodes if node in self.node2collection and not node.shutting_down]
        # A worker starts a check only when it knows the next one, or that there is none.
        for wanted in range(1, MIN_PENDING + 1):
            for worker in workers:
                if self.pending and len(self.node2pending[worker]) < wanted:
                    self._send_next_group(worker, self.collection)
        for worker in workers:
            if len(self.node2pending[worker]) < MIN_PENDING:
                worker.shutdown()

    def _send_next_group(self, worker: WorkerController, collection: list[str]) -> None:
        """The longest first, so that the run does not end with one worker in the middle of a long group."""
        groups: dict[object, dict[int, Check | None]] = defaultdict(dict)
        for index in self.pending:
            check = self._planned(collection[index])
            groups[launch_group(check) if check else index][index] = check
        chosen = max(groups.values(), key=self._seconds)
        self.pending.sort(key=chosen.__contains__, reverse=True)
        self._send_tests(worker, len(chosen))

    def _seconds(self, group: dict[int, Check | None]) -> float:
        return self._estimates.of(filter(None, group.values())).seconds if self._estimates else 0.0
