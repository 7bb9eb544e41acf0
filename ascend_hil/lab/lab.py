"""One pytest process's view of the nodes, and the environment of its children. All of it is made on first use."""

import functools
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from ascend_hil.files import write_whole
from ascend_hil.lab.cluster import Cluster
from ascend_hil.lab.helpers import START_UP_SECONDS, ChildProcesses
from ascend_hil.lab.pool import DevicePool, allowed_devices, found_pool
from ascend_hil.lab.settings import Settings, refuse_other_chip, require_real
from ascend_hil.lab.shared_launches import SharedLaunches
from ascend_hil.node.mask import MASK_VARIABLE, MOUNT_VARIABLE
from ascend_hil.node.model import Node
from ascend_hil.node.probe import probe_node
from ascend_hil.node.profile_model import Profile
from ascend_hil.ranks.leases import Leases
from ascend_hil.ranks.program import Imports
from ascend_hil.ranks.supervisor import LOG_VARIABLE
from ascend_hil.simulation import simulated_environment

_BAD_DEVICES = "bad-devices.json"
_NO_NETWORK = {
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "WANDB_MODE": "disabled",
    "RAY_USAGE_STATS_ENABLED": "0",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",  # or vLLM finds its address by a route to 8.8.8.8
}

_JOB_VARIABLES = ("RANK_TABLE_FILE", "PYTHONOPTIMIZE")
_MAX_THREADS = 8
_MAX_RANKS = 16  # of an A3 node, each of which may have a rank


@dataclass(frozen=True)
class Site:
    """A node, the variables that select it, and its devices."""

    node: Node
    environment: Mapping[str, str]
    pool: DevicePool


class Lab:
    def __init__(
        self,
        settings: Settings,
        profiles: Sequence[Profile],
        probed: Node | None = None,
        run: str | None = None,
        servers: Path | None = None,
    ) -> None:
        """With no `profiles`, the node is found.

        `probed` spares xdist's workers their controller's probe, and `servers` its imports. By `run` they know each
        other's leases.
        """
        self.settings = settings
        self._profiles = {profile.generation: profile for profile in profiles}
        self._probed = probed
        self._run = run
        self._servers = servers
        self._sites: dict[str, Site] = {}
        self._simulations: dict[str, dict[str, str]] = {}
        self._helpers: ChildProcesses | None = None
        self.selected_generations: set[str] = set()

    @property
    def simulates(self) -> bool:
        """True where the harness makes the nodes. Under `ascend-hil sim` it finds one, as it would on hardware."""
        return bool(self._profiles)

    @property
    def is_simulated(self) -> bool:
        """Whether the node is not hardware, whoever made it."""
        return self.simulates or self.own_node.simulated

    @property
    def reuses_launches(self) -> bool:
        """Whether a launch on one generation may stand for another's. Never on a node that was found."""
        settings = self.settings
        return self.simulates and settings.reuse and settings.repeat == 1 and len(self.selected_generations) > 1

    @property
    def has_simulated_device(self) -> bool:
        """Whether torch_npu is ours. The vendor's is not, whatever it runs on."""
        return self.simulates or self.own_node.torch_npu_version.endswith("+simulated")

    @property
    def generations(self) -> tuple[str, ...]:
        return tuple(self._profiles) or (self.own_node.generation,)

    @property
    def own_node(self) -> Node:
        if self._probed is None:
            self._probed = self.cluster.survey.members[0].node if self.cluster else self._probe({})
        return self._probed

    @property
    def found_nodes(self) -> tuple[Node, ...]:
        """This node, or all of the cluster's."""
        return tuple(member.node for member in self.cluster.survey.members) if self.cluster else (self.own_node,)

    @functools.cached_property
    def cluster(self) -> Cluster | None:
        return Cluster(self.settings, self.helpers) if self.settings.ray else None

    @property
    def helpers(self) -> ChildProcesses:
        if self._helpers is None:
            self._helpers = ChildProcesses(self.environment, self.settings.deadline_scale, self._servers)
        return self._helpers

    @functools.cached_property
    def shared_launches(self) -> SharedLaunches:
        return SharedLaunches(self.helpers.servers / "launches")

    @property
    def environment(self) -> dict[str, str]:
        """Of every child process."""
        ours = {"PYTHONPATH": os.pathsep.join(self.settings.search_path), "PYTHONUNBUFFERED": "1", **_NO_NETWORK}
        environment = _inherited_environment() | ours
        environment["VLLM_WORKER_MULTIPROC_METHOD"] = "fork" if self.simulates else "spawn"  # as our own ranks start
        if self.simulates:
            environment |= {"OMP_NUM_THREADS": "1"}  # ranks outnumber cores, and OpenMP does not survive a fork
            environment.pop(MASK_VARIABLE, None)  # it bounds the pool; each launch gets a mask of its own
            environment.pop(MOUNT_VARIABLE, None)
        return environment

    @property
    def removed_variables(self) -> tuple[str, ...]:
        """Those that ranks would have inherited, from this shell or from the one that started Ray on their node."""
        if not self.cluster:
            return _job_variables(os.environ)
        return tuple(sorted({name for member in self.cluster.survey.members for name in member.removed_variables}))

    def warm_up(self) -> None:
        """Start importing verl, so that it overlaps with collection."""
        if self.settings.spawn or self.settings.ray or self.helpers.has_verl:
            return
        if self.simulates:
            self.helpers.preload_verl(self._simulation(self.generations[0]))
            return
        devices = ",".join(str(device.logical_id) for device in self.pool(self.own_node.generation).devices)
        logs = self.helpers.servers / "cann"  # CANN chooses its folder as it loads, so forked ranks write here
        logs.mkdir()
        variables = {MASK_VARIABLE: devices, LOG_VARIABLE: str(logs)}
        self.helpers.preload_verl_outside_the_runtime(self.own_node.soc_name, variables)
        self.helpers.end_questions()  # the probe's child has no verl

    def site(self, generation: str) -> Site:
        if generation not in self._sites:
            self._sites[generation] = self._simulated_site(generation) if self.simulates else self._own_site()
        return self._sites[generation]

    def pool(self, generation: str) -> DevicePool:
        """Known without a probe where the harness makes the node."""
        if not self.simulates:
            return self.site(generation).pool
        named = self.settings.devices
        devices = allowed_devices(self._profiles[generation].devices, named, os.environ.get(MASK_VARIABLE))
        return DevicePool(devices, named=named is not None)

    def give_up_devices(self, reasons: Mapping[int, str]) -> None:
        """On a node that was found, before the first check, so that every worker does without them."""
        self.pool(self.own_node.generation).give_up(reasons)
        write_whole(self.helpers.servers / _BAD_DEVICES, json.dumps(list(reasons.items())))

    def known_node(self, generation: str) -> Node | None:
        return self._sites[generation].node if generation in self._sites else None

    def close(self) -> None:
        if self._helpers:
            self._helpers.close()

    def _simulated_site(self, generation: str) -> Site:
        self.warm_up()
        environment = self._simulation(generation)
        return Site(self._probe(environment), environment, self.pool(generation))

    def _own_site(self) -> Site:
        node = self.own_node
        for found in self.found_nodes:
            require_real(found, self.settings.node)
        refuse_other_chip(node.generation, node.soc_name)
        if self.cluster:
            return Site(node, {}, DevicePool(node.devices[: self.cluster.survey.members[0].devices]))
        leases = Leases(node.profile if node.simulated else None, self._run)
        pool = found_pool(node.devices, self.settings, leases)
        if self._servers and (self._servers / _BAD_DEVICES).exists():
            pool.give_up(dict(json.loads((self._servers / _BAD_DEVICES).read_text())))
        return Site(node, {}, pool)

    def _simulation(self, generation: str) -> dict[str, str]:
        if generation not in self._simulations:
            folder = self.helpers.servers / generation
            self._simulations[generation] = simulated_environment(self._profiles[generation], folder, self.environment)
        return self._simulations[generation]

    def _probe(self, environment: Mapping[str, str]) -> Node:
        seconds = START_UP_SECONDS * self.settings.deadline_scale
        node: Node = self.helpers.ask(Imports(), _probe_under, environment, seconds=seconds)
        return node


def _probe_under(environment: Mapping[str, str]) -> Node:
    with mock.patch.dict(os.environ, environment):
        return probe_node()


def _job_variables(environment: Mapping[str, str]) -> tuple[str, ...]:
    """The names that describe the user's own job, and would break a launch.

    With RAY_EXPERIMENTAL_NOSET_*, which verl's Ascend guide exports, a verl worker asks Ray for its device, and so
    starts or joins a cluster. With RANK_TABLE_FILE, torch_npu builds its groups from the whole job's table.
    PYTHONOPTIMIZE would remove the asserts of rank programs.
    """
    names = (name for name in environment if name.startswith("RAY_EXPERIMENTAL_NOSET_") or name in _JOB_VARIABLES)
    return tuple(sorted(names))


def _inherited_environment() -> dict[str, str]:
    """What ranks take over from the shell that starts the run."""
    removed = _job_variables(os.environ)
    # Ray and torchrun bound this too. Otherwise every process starts a thread for each of several hundred cores.
    threads = min(max(len(os.sched_getaffinity(0)) // _MAX_RANKS, 1), _MAX_THREADS)
    return {"OMP_NUM_THREADS": str(threads)} | {name: os.environ[name] for name in os.environ if name not in removed}
