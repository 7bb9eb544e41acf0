"""A Ray actor that does on its node what pytest does on its own. Ray's NPU resources take the place of leases."""

import contextlib
import dataclasses
import os
import time
from pathlib import Path

import ray

from ascend_hil.errors import HilError
from ascend_hil.files import write_whole
from ascend_hil.lab.lab import Lab
from ascend_hil.lab.placement import placed
from ascend_hil.lab.pool import look_patiently
from ascend_hil.lab.settings import Settings
from ascend_hil.node.mask import MASK_VARIABLE
from ascend_hil.node.model import Device, Node
from ascend_hil.node.probe import list_devices
from ascend_hil.node.usability import why_unusable
from ascend_hil.ranks.network import free_port
from ascend_hil.ranks.supervisor import STOP_FILE, supervise
from ascend_hil.ranks.wire import Launch, LaunchResult
from ascend_hil.record.model import DeviceUse, Subject
from ascend_hil.subjects.provenance import describe_subjects

_RELEASE_SECONDS = 15.0


class Agent:
    def __init__(self, settings: Settings) -> None:
        os.environ.pop(MASK_VARIABLE, None)  # Ray empties it for an actor that holds no NPU
        self._lab = Lab(dataclasses.replace(settings, ray=None), profiles=())
        self._scratch = self._lab.helpers.scratch

    def survey(self) -> tuple[Node, tuple[Subject, ...]]:
        return self._lab.own_node, describe_subjects(self._lab.settings.search_path)

    def removed_variables(self) -> tuple[str, ...]:
        return self._lab.removed_variables

    def rendezvous(self) -> tuple[str, int]:
        return ray.util.get_node_ip_address(), free_port()

    def run(self, launch: Launch, node: Node) -> tuple[LaunchResult, DeviceUse]:
        devices, started = self._granted_devices(), time.time()
        supervisor, _ = self._lab.helpers.supervisor(launch.imports, confined=False)
        ready = placed(launch, node, devices, {"PYTHONPATH": self._lab.environment["PYTHONPATH"]})
        result = supervisor.call(supervise, ready, seconds=launch.total_timeout)
        return result, DeviceUse(node.hostname, tuple(each.logical_id for each in devices), started, time.time())

    def exchange(self, events: dict[str, bytes]) -> dict[str, bytes]:
        """Hand the other nodes' events to this node's ranks, and return those that are new here."""
        news = {}
        for folder in self._scratch.glob("*/shared"):
            with contextlib.suppress(OSError, HilError):  # the launch may be ending
                here = {path.name: path for path in folder.glob("event-*")}
                for name in events.keys() - here.keys():
                    write_whole(folder / name, events[name])
                news = {name: path.read_bytes() for name, path in here.items() if name not in events}
        return news

    def stop(self) -> None:
        """Ends the launch early; `run` still returns its logs."""
        Path(self._scratch, STOP_FILE).touch()

    def close(self) -> None:
        self._lab.close()

    def _granted_devices(self) -> list[Device]:
        granted = {int(each) for each in ray.get_runtime_context().get_accelerator_ids()["NPU"]}
        end = time.monotonic() + _RELEASE_SECONDS * self._lab.settings.deadline_scale
        while True:
            devices = [device for device in look_patiently(list_devices) if device.logical_id in granted]
            problems = [f"device {each.logical_id}, but {why}" for each in devices if (why := why_unusable(each))]
            if len(devices) < len(granted):
                problems.append(f"devices {sorted(granted)}, but npu-smi does not list them all")
            if not problems:
                return devices
            if time.monotonic() > end:
                raise HilError(f"Ray granted {problems[0]}", f"Start Ray with only free devices in {MASK_VARIABLE}.")
            time.sleep(0.5)
