"""The `ranks` fixture: programs on this node's devices, with their evidence kept."""

import contextlib
import dataclasses
import functools
import hashlib
import os
import pickle
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ascend_hil.errors import Cause, Excuse, Unmet
from ascend_hil.evidence import Evidence
from ascend_hil.lab.cluster import Member
from ascend_hil.lab.fork_servers import stand_in_folders
from ascend_hil.lab.helpers import START_UP_SECONDS, WORKER_VARIABLE
from ascend_hil.lab.lab import Lab
from ascend_hil.lab.reuse import Reuse
from ascend_hil.node.mask import MASK_VARIABLE
from ascend_hil.node.model import Device, Node
from ascend_hil.node.probe import smi_snapshot
from ascend_hil.ranks.failures import RankCrashed, RankTimedOut
from ascend_hil.ranks.program import imports_of
from ascend_hil.ranks.server import Child
from ascend_hil.ranks.supervisor import supervise
from ascend_hil.ranks.wire import Launch, LaunchResult, RankSpec, values_of
from ascend_hil.record.model import DeviceUse, Launched
from ascend_hil.simulation import INTERPRET_VARIABLE

Programs = Callable[..., Any] | Sequence[Callable[..., Any]]

DEADLINE_SECONDS = 180.0  # above the 140 s after which HCCL reports a failed connection in its own words
_KERNEL_SECONDS = 720.0  # an estimate, for a dozen triton kernels and one C++ extension
_LEASE_SECONDS = 3600.0
_BYTES_FOR_A_LARGE_LAUNCH = 15 << 30  # twice what it takes, because other checks run beside it

_PORTS_PER_DEVICE = 64
_HOST_PORTS, _DEVICE_PORTS = 62000, 64000  # clear of HCCL's defaults and of the ranges in verl's scripts


class Ranks:
    def __init__(
        self,
        lab: Lab,
        generation: str,
        evidence: Evidence,
        most_devices: int,
        attempt: int = 1,
        exactly: Sequence[int] = (),
    ) -> None:
        """Launches take whichever devices are free, unless `exactly` has their logical ids."""
        self._lab = lab
        self._site = lab.site(generation)
        self._evidence = evidence
        self._most_devices = most_devices
        self._attempt = attempt
        self._exactly = exactly
        self._reuse = Reuse(lab, generation, evidence.key) if lab.reuses_launches else None

    def run(
        self,
        programs: Programs,
        *args: Any,
        count: int = 1,
        devices: int | None = None,
        seconds: float = DEADLINE_SECONDS,
        environment: Mapping[str, str] | None = None,
        listens: bool = False,
        shared: bool = False,
        nodes: Sequence[Member] = (),
        compiles: bool = False,
        launchers: int = 0,
        large: bool = False,
    ) -> list[Any]:
        """Call `program(rank, *args)` on each rank, and return the values in rank order.

        `programs` is one program for `count` ranks, or a list with one for each. Ranks have a device each, or share
        `devices` of them in turn. `listens` says that they open ports on every interface. With `shared`, checks that
        make the same call on the same node are served by one launch. On a cluster, `nodes` has each rank's node.
        `compiles` says that they use triton's kernels, which a lab node builds on first use and a simulated one
        interprets. Either takes longer. The last `launchers` ranks see the devices and initialise none, so that they
        can start workers of their own. A `large` launch takes about 7 GB of the host's memory, and waits for its turn.
        """
        each = list(programs) if isinstance(programs, Sequence) else [programs] * count
        imports = imports_of(each[0])
        devices = (devices or len(each)) if imports.device else 0
        if devices > self._most_devices and not nodes:
            raise ValueError(f"the check launches {devices} devices; mark it with @pytest.mark.devices({devices})")
        on_devices = len(each) - launchers if devices else 0
        specs = tuple(
            RankSpec(index, index % devices if index < on_devices else None, pickle.dumps((program, args)))
            for index, program in enumerate(each)
        )
        scale = self._lab.settings.deadline_scale
        if compiles and (not self._lab.simulates or INTERPRET_VARIABLE in self._site.environment):
            seconds += _KERNEL_SECONDS
        launch = Launch(specs, len(specs), imports, dict(environment or {}), seconds * scale, START_UP_SECONDS * scale)
        with self._lab.helpers.importing(imports):
            start = functools.partial(self._launch_or_reuse, launch, devices, listens, nodes, shared, large)
            return self._shared(launch, devices, nodes, start) if shared else self._values(launch, devices, start())

    def _shared(
        self, launch: Launch, devices: int, nodes: Sequence[Member], start: Callable[[], LaunchResult]
    ) -> list[Any]:
        key = hashlib.sha256(repr((self._site.node.generation, self._attempt, launch, nodes)).encode()).hexdigest()
        self._evidence.shared_launches.append(key)
        result = self._lab.shared_launches.result(key, start)
        try:
            return self._values(launch, devices, result, key[:12])
        except (RankCrashed, RankTimedOut) as failure:  # nothing tells which check's case did it
            failure.shared = key
            raise

    def _values(self, launch: Launch, devices: int, result: LaunchResult, shared: str | None = None) -> list[Any]:
        self._keep_logs(result)
        self._evidence.races += result.races
        seconds = round(result.seconds, 2)
        self._evidence.launches.append(Launched(result.start_method, devices, seconds, shared, result.reused_from))
        return values_of(result, launch.imports)

    def _launch_or_reuse(
        self, launch: Launch, count: int, listens: bool, places: Sequence[Member], shared: bool, large: bool
    ) -> LaunchResult:
        def start(launch: Launch) -> LaunchResult:
            with self._turn_for_memory() if large else contextlib.nullcontext():
                return self._launch(launch, count, listens, places)

        return self._reuse.result(launch, (count, self._exactly), start, shared) if self._reuse else start(launch)

    def _turn_for_memory(self) -> contextlib.AbstractContextManager[object]:
        """The workers form as many queues as the host's memory allows, and each queue runs one launch at a time."""
        queues = max(1, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // _BYTES_FOR_A_LARGE_LAUNCH)
        worker = int(re.sub(r"\D", "", os.environ.get(WORKER_VARIABLE, "")) or 0)
        return self._lab.shared_launches.entry(f"large-{worker % queues}")

    def _launch(self, launch: Launch, count: int, listens: bool, places: Sequence[Member]) -> LaunchResult:
        spawn = self._lab.helpers.spawns(launch.imports)
        launch = dataclasses.replace(
            launch, spawn=spawn, verifies_mask=count > 0 and not (spawn or self._lab.simulates)
        )
        if (cluster := self._lab.cluster) and count:
            result, uses = cluster.run(launch, places or [cluster.survey.members[0]] * launch.count)
            self._evidence.device_uses += uses
            return result
        simulated = self._site.node.simulated
        supervisor, private = self._lab.helpers.supervisor(launch.imports, simulated, self._site.environment)
        if listens and simulated and not private:
            raise Unmet(
                "this path listens on every interface, and the kernel allows no private network to confine it",
                "Allow user namespaces, or run in a container that has only loopback.",
                Excuse(Cause.NODE_LACKS_FEATURE, feature="private network"),
            )
        result = self._on_devices(supervisor, launch, count) if count else _supervised(supervisor, launch)
        if self._lab.helpers.served_another_node(supervisor, launch.imports):
            return self._launch(launch, count, listens, places)
        if any(rank.ignores_mask for rank in result.ranks):  # their server entered the runtime, and left no sign of it
            self._lab.helpers.stop_forking(launch.imports)
            return self._launch(launch, count, listens, places)
        return result

    def _on_devices(self, supervisor: Child, launch: Launch, count: int) -> LaunchResult:
        base = {"PYTHONPATH": self._lab.environment["PYTHONPATH"], **self._site.environment}
        with self._devices(count) as devices:
            result = _supervised(supervisor, placed(launch, self._site.node, devices, base))
            if not self._lab.simulates and any(rank.value is None and not rank.ignores_mask for rank in result.ranks):
                self._evidence.attach("npu-smi before", self._site.pool.last_listing)
                self._evidence.attach("npu-smi after", smi_snapshot())
        return result

    @contextlib.contextmanager
    def _devices(self, count: int) -> Iterator[list[Device]]:
        pool, seconds = self._site.pool, _LEASE_SECONDS * self._lab.settings.deadline_scale
        with pool.lend_exactly(self._exactly, seconds) if self._exactly else pool.lend(count, seconds) as devices:
            started = time.time()
            try:
                yield devices
            finally:
                ids = tuple(device.logical_id for device in devices)
                self._evidence.device_uses.append(DeviceUse(self._site.node.hostname, ids, started, time.time()))

    def _keep_logs(self, result: LaunchResult) -> None:
        for rank in result.ranks:
            self._evidence.attach(f"output of {rank.label}", rank.output)
            self._evidence.attach(f"stack of {rank.label}", rank.stack)
        self._evidence.attach("CANN errors", result.cann_log)
        self._evidence.attach("races", "\n\n".join(race.report for race in result.races))


def placed(launch: Launch, node: Node, devices: Sequence[Device], base: Mapping[str, str]) -> Launch:
    """The launch with its devices' mask and ports. `base` selects the node, and has the PYTHONPATH of its children."""
    environment = {
        **base,
        MASK_VARIABLE: ",".join(str(device.logical_id) for device in devices),
        **_hccl_ports(devices[0].physical_id),
    }
    if len(launch.ranks) == launch.count:  # gloo otherwise resolves the host name, which fails on an air-gapped node
        environment["GLOO_SOCKET_IFNAME"] = "lo"
    if node.simulated:
        environment["PYTHONPATH"] = os.pathsep.join([*stand_in_folders(launch.imports), base["PYTHONPATH"]])
    return dataclasses.replace(launch, environment=environment | launch.environment)


def _supervised(supervisor: Child, launch: Launch) -> LaunchResult:
    result: LaunchResult = supervisor.call(supervise, launch, seconds=launch.total_timeout)
    return result


def _hccl_ports(physical_id: int) -> dict[str, str]:
    """Ranges that belong to a device, and so to whoever holds its lease. Jobs on the default ports collide."""
    offset = physical_id % 16 * _PORTS_PER_DEVICE

    def span(base: int) -> str:
        return f"{base + offset}-{base + offset + _PORTS_PER_DEVICE - 1}"

    return {"HCCL_HOST_SOCKET_PORT_RANGE": span(_HOST_PORTS), "HCCL_NPU_SOCKET_PORT_RANGE": span(_DEVICE_PORTS)}
