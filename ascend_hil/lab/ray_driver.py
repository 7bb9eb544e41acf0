"""The Ray driver, and the agent that it starts on each node.

The driver runs in a child of pytest. It attaches to the cluster, and stops only its own actors.
"""

import contextlib
import dataclasses
import logging
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import ascend_hil
from ascend_hil.errors import HilError
from ascend_hil.files import write_whole
from ascend_hil.lab.cluster import Member, Survey
from ascend_hil.lab.helpers import START_UP_SECONDS
from ascend_hil.lab.lab import Lab
from ascend_hil.lab.launcher import placed
from ascend_hil.lab.pool import list_with_retries
from ascend_hil.lab.settings import Settings
from ascend_hil.node.mask import MASK_VARIABLE
from ascend_hil.node.model import Device, Node, why_unusable
from ascend_hil.node.probe import list_devices
from ascend_hil.paths import root
from ascend_hil.ranks.failures import NodeLost
from ascend_hil.ranks.network import free_port
from ascend_hil.ranks.server import CLEAN_UP_SECONDS
from ascend_hil.ranks.supervisor import STOP_FILE, supervise
from ascend_hil.ranks.wire import Launch, LaunchResult
from ascend_hil.record.model import DeviceUse, Subject
from ascend_hil.subjects.provenance import describe_subjects

_RELAY_SECONDS = 0.05
_SCHEDULING_SECONDS = 300.0

_RELEASE_SECONDS = 15.0


def attach(address: str) -> None:
    """Ray carries the suite to every node, so that they need neither a copy nor a shared disk."""
    shipment = Path.cwd() / "shipment"
    folders = {"ascend_hil": Path(ascend_hil.__file__).parent, "suites": root() / "suites", "mocks": root() / "mocks"}
    for name, folder in folders.items():
        shutil.copytree(
            folder, shipment / name, ignore=shutil.ignore_patterns("__pycache__", "_root"), dirs_exist_ok=True
        )
    ray.init(address, runtime_env={"working_dir": str(shipment)}, log_to_driver=False, logging_level=logging.ERROR)


def survey(settings: Settings) -> Survey:
    here = ray.get_runtime_context().get_node_id()
    listed = sorted(ray.nodes(), key=lambda node: (node["NodeID"] != here, _name(node)))
    living = [node for node in listed if node["Alive"] and node["Resources"].get("NPU")]
    # Ray remembers a node that was restarted; a living one of the same name has taken its place.
    names = {node["NodeName"] for node in listed if node["Alive"]} if len(living) > 1 else set()
    absent = [f"{_name(node)} is dead" for node in listed if not node["Alive"] and node["NodeName"] not in names]
    members = []
    with contextlib.ExitStack() as stack:
        agents = [stack.enter_context(_agent(settings, node["NodeID"], 0)) for node in living]
        answers = [[agent.survey.remote(), agent.removed_variables.remote()] for agent in agents]
        for node, answer in zip(living, answers, strict=True):
            try:
                (probed, subjects), removed = ray.get(answer, timeout=START_UP_SECONDS * settings.deadline_scale)
                members.append(
                    Member(node["NodeID"], _name(node), int(node["Resources"]["NPU"]), probed, subjects, removed)
                )
            except RayError as error:
                absent.append(f"{_name(node)} cannot be probed: {_reason(error)}")
    return Survey(tuple(members), tuple(absent))


def run(settings: Settings, parts: Sequence[tuple[Member, Launch]]) -> list[tuple[LaunchResult, DeviceUse]]:
    """One part of the launch on each node; the first holds rank 0."""
    with contextlib.ExitStack() as stack:
        agents, addresses = {}, {}
        # One node after another, in a fixed order, so that two runs cannot each hold half of what the other needs.
        for member, part in sorted(parts, key=lambda each: each[0].ray_id):
            devices = len({rank.device_index for rank in part.ranks})
            agents[member] = agent = stack.enter_context(_agent(settings, member.ray_id, devices))
            addresses[member] = _get(member, agent.rendezvous.remote(), _SCHEDULING_SECONDS * settings.deadline_scale)
        host, port = addresses[parts[0][0]]
        meeting = {"MASTER_ADDR": host, "MASTER_PORT": str(port), "DIST_INIT_METHOD": f"tcp://{host}:{port}"}
        running = {}
        for member, part in parts:
            environment = (meeting if len(parts) > 1 else {}) | part.environment
            running[member] = agents[member].run.remote(dataclasses.replace(part, environment=environment), member.node)
        return _gather(agents, running)


class Agent:
    """An actor that does on its node what pytest does on its own. Ray's NPU resources replace the leases."""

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
            devices = [device for device in list_with_retries(list_devices) if device.logical_id in granted]
            problems = [f"device {each.logical_id}, but {why}" for each in devices if (why := why_unusable(each))]
            if len(devices) < len(granted):
                problems.append(f"devices {sorted(granted)}, but npu-smi does not list them all")
            if not problems:
                return devices
            if time.monotonic() > end:
                raise HilError(f"Ray granted {problems[0]}", f"Start Ray with only free devices in {MASK_VARIABLE}.")
            time.sleep(0.5)


def _gather(agents: dict[Member, Any], running: dict[Member, Any]) -> list[tuple[LaunchResult, DeviceUse]]:
    results: dict[Member, tuple[LaunchResult, DeviceUse]] = {}
    events: dict[str, bytes] = {}
    while waiting := {call: member for member, call in running.items() if member not in results}:
        for call in ray.wait(list(waiting), timeout=_RELAY_SECONDS)[0]:
            result, _ = results[waiting[call]] = _get(waiting[call], call, None)
            if any(rank.value is None for rank in result.ranks):
                for agent in agents.values():
                    agent.stop.remote()
        for member, agent in agents.items() if len(agents) > 1 else ():
            events |= _get(member, agent.exchange.remote(events), None)
            if member in results:
                events = results[member][0].events | events
    return [results[member] for member in running]


def _get(member: Member, call: Any, seconds: float | None) -> Any:
    try:
        return ray.get(call, timeout=seconds)
    except GetTimeoutError:
        raise HilError(
            f"Ray granted no NPU on {member.name} in {seconds:g} s", "Free the cluster; see `ray status`."
        ) from None
    except RayTaskError as error:
        raise HilError(f"on {member.name}: {_reason(error)}", "Run `ascend-hil doctor` there.") from None
    except RayError as error:
        raise NodeLost(f"{member.name} was lost, with its ranks", str(error)) from None


@contextlib.contextmanager
def _agent(settings: Settings, node_id: str, devices: int) -> Iterator[Any]:
    agent = (
        ray.remote(Agent)
        .options(
            num_cpus=0,
            resources={"NPU": devices} if devices else {},
            max_concurrency=3,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node_id, soft=False),
        )
        .remote(settings)
    )
    try:
        yield agent
    finally:
        with contextlib.suppress(RayError):
            ray.get(agent.close.remote(), timeout=CLEAN_UP_SECONDS / 2)
        ray.kill(agent)


def _name(node: dict[str, Any]) -> str:
    return f"node {node['NodeName']} ({node['NodeManagerHostname']}, Ray id {node['NodeID'][:8]})"


def _reason(error: RayError) -> str:
    cause = error.cause if isinstance(error, RayTaskError) else error
    return str(cause).strip().splitlines()[0]
