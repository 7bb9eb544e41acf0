"""Runs ranks on a Ray cluster that somebody else started. This is pytest's side, which never imports Ray.

It talks to a child process that runs ray_driver.py.
"""

import dataclasses
import re
import socket
from collections.abc import Sequence
from dataclasses import dataclass

from ascend_hil.errors import HilError
from ascend_hil.lab.helpers import START_UP_SECONDS, ChildProcesses
from ascend_hil.lab.settings import Settings
from ascend_hil.node.model import Node
from ascend_hil.ranks.failures import RankFailure
from ascend_hil.ranks.program import RankModule
from ascend_hil.ranks.server import Child
from ascend_hil.ranks.wire import Launch, LaunchResult
from ascend_hil.record.model import DeviceUse, Subject

_driver = RankModule("ascend_hil.lab.ray_driver", device=False)
_CONNECT_SECONDS = 3.0
_ATTACH_SECONDS = 20.0
_REMEDY = "Run on a node of the cluster, and give the HOST:PORT that `ray start --head` printed."


@dataclass(frozen=True)
class Member:
    ray_id: str
    name: str
    devices: int  # its NPU resources
    node: Node
    subjects: tuple[Subject, ...]
    removed_variables: tuple[str, ...] = ()  # what its raylet has, and its ranks do not get


@dataclass(frozen=True)
class Survey:
    members: tuple[Member, ...]  # the first is the node that pytest runs on, if that has NPUs
    absent: tuple[str, ...]  # each node that is dead or cannot be probed, with the reason


class Cluster:
    def __init__(self, settings: Settings, helpers: ChildProcesses) -> None:
        self._settings = settings
        self._helpers = helpers
        self._child: Child | None = None
        self.survey: Survey = self._attached().call(
            _driver.survey, settings, seconds=2 * self._scaled(START_UP_SECONDS)
        )
        if not self.survey.members:
            raise HilError(
                "; ".join(self.survey.absent) or f"no node of the cluster at {settings.ray} has NPU resources",
                "Start Ray where it can see /dev/davinci*, and run `ascend-hil doctor` on each node.",
            )

    def run(self, launch: Launch, places: Sequence[Member]) -> tuple[LaunchResult, list[DeviceUse]]:
        """`places` has the node of each rank."""
        parts = [(member, _part(launch, places, member)) for member in dict.fromkeys(places)]
        answers = self._attached().call(_driver.run, self._settings, parts, seconds=2 * launch.total_timeout)
        results: list[LaunchResult] = [result for result, _ in answers]
        ranks = sorted((rank for result in results for rank in result.ranks), key=lambda rank: rank.index)
        for rank in ranks:
            rank.place = places[rank.index].name
        merged = LaunchResult(
            ranks,
            expired_after=next((result.expired_after for result in results if result.expired_after), None),
            cann_log="\n".join(result.cann_log for result in results if result.cann_log),
            races=[race for result in results for race in result.races],
            unstoppable=[pid for result in results for pid in result.unstoppable],
            start_method="spawn",
            seconds=max(result.seconds for result in results),
        )
        return merged, [use for _, use in answers]

    def _attached(self) -> Child:
        if self._child is None or not self._child.alive:
            assert self._settings.ray
            _require_reachable(self._settings.ray)
            self._child = self._helpers.dedicated(_driver.attach.imports)
            try:
                self._child.call(_driver.attach, self._settings.ray, seconds=self._scaled(_ATTACH_SECONDS))
            except RankFailure as error:
                raise HilError(
                    f"cannot attach to Ray at {self._settings.ray}: {str(error).splitlines()[0]}", _REMEDY
                ) from None
        return self._child

    def _scaled(self, seconds: float) -> float:
        return seconds * self._settings.deadline_scale


def _require_reachable(address: str) -> None:
    """Ray itself retries for minutes, and would take `local` as an order to start a cluster."""
    if address == "auto":
        return
    parts = re.fullmatch(r"\[?([\w.:-]+?)\]?:(\d{1,5})", address)
    if not parts or int(parts[2]) > 65535:
        raise HilError(f"--ray {address} is neither HOST:PORT nor auto", _REMEDY)
    try:
        socket.create_connection((parts[1], int(parts[2])), _CONNECT_SECONDS).close()
    except OSError as error:
        raise HilError(f"nothing answers at --ray {address}: {error.strerror or error}", _REMEDY) from None


def _part(launch: Launch, places: Sequence[Member], member: Member) -> Launch:
    """This node's ranks, with their devices counted from 0."""
    ranks = [rank for rank in launch.ranks if places[rank.index] == member]
    devices = list(dict.fromkeys(rank.device_index for rank in ranks))
    local = (dataclasses.replace(rank, device_index=devices.index(rank.device_index)) for rank in ranks)
    return dataclasses.replace(launch, ranks=tuple(local))
