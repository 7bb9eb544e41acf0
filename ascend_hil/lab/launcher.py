"""The `ranks` fixture: programs on this node's devices, with their evidence kept."""

import contextlib
import dataclasses
import os
import pickle
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ascend_hil.errors import HilError, Unmet
from ascend_hil.evidence import Evidence
from ascend_hil.lab.helpers import START_UP_SECONDS, stand_in_folders
from ascend_hil.lab.lab import MASK, Lab
from ascend_hil.node.model import Device
from ascend_hil.node.probe import smi_snapshot
from ascend_hil.ranks.program import Imports, imports_of
from ascend_hil.ranks.server import CLEAN_UP_SECONDS
from ascend_hil.ranks.supervisor import supervise
from ascend_hil.ranks.verdict import values_of
from ascend_hil.ranks.wire import Launch, LaunchResult, RankSpec
from ascend_hil.record.model import DeviceUse

Programs = Callable[..., Any] | Sequence[Callable[..., Any]]

DEADLINE_SECONDS = 180.0  # above the 140 s after which HCCL reports a failed connection in its own words
_LEASE_SECONDS = 3600.0
_SHARED_LAUNCHES_KEPT = 6
_PORTS_PER_DEVICE = 64
_HOST_PORTS, _DEVICE_PORTS = 62000, 64000  # clear of HCCL's defaults and of the ranges in verl's scripts

_shared_launches: OrderedDict[bytes, LaunchResult] = OrderedDict()


class Ranks:
    def __init__(self, lab: Lab, generation: str, evidence: Evidence, most_devices: int, attempt: int = 1) -> None:
        self._lab = lab
        self._site = lab.site(generation)
        self._evidence = evidence
        self._most_devices = most_devices
        self._attempt = attempt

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
    ) -> list[Any]:
        """Call `program(rank, *args)` on each rank, and return the values in rank order.

        `programs` is one program for `count` ranks, or a list with one for each. Ranks have a device each, or share
        `devices` of them in turn. `listens` says that they open ports on every interface. With `shared`, checks that
        make the same call on the same node are served by one launch.
        """
        each = list(programs) if isinstance(programs, Sequence) else [programs] * count
        imports = imports_of(each[0])
        devices = (devices or len(each)) if imports.device else 0
        if devices > self._most_devices:
            raise ValueError(f"the check launches {devices} devices; mark it with @pytest.mark.devices({devices})")
        specs = tuple(
            RankSpec(index, index % devices if devices else None, pickle.dumps((program, args)))
            for index, program in enumerate(each)
        )
        scale = self._lab.settings.deadline_scale
        spawn = imports.device and not self._lab.simulates
        launch = Launch(
            specs, len(specs), imports, dict(environment or {}), spawn, seconds * scale, START_UP_SECONDS * scale
        )
        with self._lab.helpers.importing(imports):
            result = self._shared(launch, devices, listens) if shared else self._launch(launch, devices, listens)
            self._keep_logs(result)
            return values_of(result, imports)

    def _shared(self, launch: Launch, devices: int, listens: bool) -> LaunchResult:
        key = repr((self._site.node.generation, self._attempt, launch)).encode()
        if key not in _shared_launches:
            _shared_launches[key] = self._launch(launch, devices, listens)
            if len(_shared_launches) > _SHARED_LAUNCHES_KEPT:
                _shared_launches.popitem(last=False)
        _shared_launches.move_to_end(key)
        return _shared_launches[key]

    def _launch(self, launch: Launch, count: int, listens: bool) -> LaunchResult:
        simulated = self._site.node.simulated
        supervisor, private = self._lab.helpers.supervisor(launch.imports, confined=simulated)
        if listens and simulated and not private:
            raise Unmet(
                "this path listens on every interface, and the kernel allows no private network to confine it",
                "Allow user namespaces, or run in a container that has only loopback.",
            )
        with self._devices(count) as devices:
            placed = dataclasses.replace(
                launch, environment=self._environment(launch.imports, devices) | launch.environment
            )
            before = smi_snapshot() if launch.spawn else ""
            patience = launch.start_up_seconds + launch.seconds + 3 * CLEAN_UP_SECONDS
            result: LaunchResult = supervisor.call(supervise, placed, seconds=patience)
            if launch.spawn and any(rank.value is None for rank in result.ranks):
                self._evidence.attach("npu-smi before", before)
                self._evidence.attach("npu-smi after", smi_snapshot())
        if result.unstoppable:
            self._keep_logs(result)
            raise HilError(
                f"processes {result.unstoppable} outlived SIGKILL", "The driver holds them; reset the device."
            )
        return result

    @contextlib.contextmanager
    def _devices(self, count: int) -> Iterator[list[Device]]:
        if not count:
            yield []
            return
        with self._site.pool.lend(count, _LEASE_SECONDS * self._lab.settings.deadline_scale) as devices:
            started = time.time()
            try:
                yield devices
            finally:
                ids = tuple(device.logical_id for device in devices)
                self._evidence.device_uses.append(DeviceUse(self._site.node.hostname, ids, started, time.time()))

    def _environment(self, imports: Imports, devices: Sequence[Device]) -> dict[str, str]:
        if not devices:
            return {}
        environment = {
            **self._site.environment,
            MASK: ",".join(str(device.logical_id) for device in devices),
            "GLOO_SOCKET_IFNAME": "lo",
            **hccl_ports(devices[0].physical_id),
        }
        if self._site.node.simulated and imports.stand_ins:
            path = environment.get("PYTHONPATH", self._lab.environment["PYTHONPATH"])
            environment["PYTHONPATH"] = os.pathsep.join([*stand_in_folders(imports), path])
        return environment

    def _keep_logs(self, result: LaunchResult) -> None:
        for rank in result.ranks:
            self._evidence.attach(f"rank {rank.index} output", rank.output)
            self._evidence.attach(f"rank {rank.index} stack", rank.stack)
        self._evidence.attach("CANN errors", result.cann_log)


def hccl_ports(physical_id: int) -> dict[str, str]:
    """Ranges that belong to a device, and so to whoever holds its lease. Jobs on default ports collide."""
    offset = physical_id % 16 * _PORTS_PER_DEVICE

    def span(base: int) -> str:
        return f"{base + offset}-{base + offset + _PORTS_PER_DEVICE - 1}"

    return {"HCCL_HOST_SOCKET_PORT_RANGE": span(_HOST_PORTS), "HCCL_NPU_SOCKET_PORT_RANGE": span(_DEVICE_PORTS)}
