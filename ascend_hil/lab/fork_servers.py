"""What each of a run's fork servers imports. They belong to the run, so xdist's workers repeat no import.

A forked rank does not see a variable that only its launch sets and that a library reads as it loads. --spawn avoids
that.
"""

import contextlib
import functools
import hashlib
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ascend_hil.lab.watched_node import WatchedNode
from ascend_hil.paths import cache_dir, root
from ascend_hil.ranks.failures import HelperDied
from ascend_hil.ranks.network import confine_to_loopback
from ascend_hil.ranks.no_device import outside_the_runtime
from ascend_hil.ranks.program import Imports
from ascend_hil.ranks.server import Child, ForkServer, importing_for_forks
from ascend_hil.simulation import release_device, runnable_vllm, share_sharding_plans


@dataclass(frozen=True)
class Contents:
    """What a server holds beyond its parent's."""

    imports: Imports
    variables: tuple[tuple[str, str], ...] = ()
    simulated: bool = False  # it gets a private network and the stand-ins
    soc_name: str | None = None  # of a node that was found, whose runtime it must stay out of
    for_one_node: bool = False  # whatever its imports ask

    @property
    def for_simulated_nodes(self) -> bool:
        """Those that the harness makes, and of which one server may serve several."""
        return self.simulated and self.imports.device and not self.soc_name


class NeedsRuntime(Exception):
    """Importing `module` enters the device's runtime, so no server can hold it."""

    def __init__(self, module: str) -> None:
        super().__init__(f"importing {module} enters the device's runtime")


def name_for(*key: object) -> str:
    return hashlib.sha256(repr(key).encode()).hexdigest()[:16]


def node_of(servers: Path, name: str) -> WatchedNode:
    """The files of the simulated node on which that server made its imports."""
    return WatchedNode(servers / f"{name}.node")


def derive(parent: ForkServer, name: str, contents: Contents) -> ForkServer:
    return parent.derived(name, ", ".join(contents.imports.modules), functools.partial(_fill, name, contents))


def ready_child(parent: ForkServer, name: str, contents: Contents, seconds: float) -> Child:
    """A fork of the server `name`, which the first caller of the run starts."""
    report = parent.folder / _report_name(name)
    if not report.exists():
        try:
            child = derive(parent, name, contents).fork()
            child.wait_until_ready(seconds)
        except HelperDied:
            if not report.exists():
                raise
        else:
            return child
    raise NeedsRuntime(report.read_text())


def learnt_node() -> Mapping[str, str] | None:
    """In a child: the variables of the simulated node whose chip its server's imports remember, if they do."""
    return _learnt.get("node")


def stand_in_folders(imports: Imports) -> list[str]:
    """The real vLLM takes its stand-in's place wherever it can run."""
    real = {"vllm"} if imports.stand_ins and runnable_vllm(sys.path) else set()
    return [str(root() / "mocks" / "stand_ins" / name) for name in imports.stand_ins if name not in real]


def load(imports: Imports) -> None:
    if not imports.device:
        os.environ.update(TORCH_DEVICE_BACKEND_AUTOLOAD="0", ASCEND_RT_VISIBLE_DEVICES="")
    with importing_for_forks():
        imports.load()


_learnt: dict[str, Mapping[str, str]] = {}


def _report_name(name: str) -> str:
    return f"{name}.touched"


def _fill(name: str, contents: Contents) -> None:
    os.environ.update(contents.variables)
    node = node_of(Path.cwd(), name)
    if contents.for_simulated_nodes:
        os.environ.update(node.copy(dict(contents.variables)))
    if contents.simulated:
        confine_to_loopback()
        if "verl" not in sys.modules:  # a fork of the bare server, which has no simulated node on its path
            sys.path[:0] = filter(None, dict(contents.variables).get("PYTHONPATH", "").split(os.pathsep))
        sys.path[:0] = stand_in_folders(contents.imports)
        # Ranks outnumber cores. Without this, gloo's threads preempt the holder of the lock that they then spin on.
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    guard: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
    if contents.soc_name:
        guard = outside_the_runtime(contents.soc_name, Path.cwd() / _report_name(name))
    with importing_for_forks(), guard:
        load(contents.imports)
    if contents.simulated and contents.imports.device:
        share_sharding_plans(cache_dir("plans"))
    if contents.for_simulated_nodes and (release_device() or node.was_read or contents.for_one_node):
        _learnt["node"] = dict(contents.variables)
