"""What each of a run's fork servers imports. They belong to the run, so xdist's workers repeat no import.

A forked rank does not see a variable that only its launch sets and that a library reads as it loads. --spawn avoids
that.
"""

import contextlib
import functools
import hashlib
import os
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ascend_hil.node.cann import HOME_VARIABLE
from ascend_hil.node.probe import SIM_NODE_VARIABLE
from ascend_hil.paths import cache_dir, root
from ascend_hil.ranks.failures import HelperDied
from ascend_hil.ranks.network import confine_to_loopback
from ascend_hil.ranks.no_device import outside_the_runtime
from ascend_hil.ranks.program import Imports
from ascend_hil.ranks.server import Child, ForkServer, importing_for_forks
from ascend_hil.simulation import release_device, runnable_vllm, share_sharding_plans

_learnt: dict[str, Mapping[str, str]] = {}

_TOOLKIT = ("bin", "cann")  # npu-smi, and CANN's version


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


class WatchedNode:
    """A copy of a simulated node's files that shows, by their access times, whether a process has read them."""

    def __init__(self, folder: Path) -> None:
        self._copy, self._control = folder / "node", folder / "control"

    def copy(self, node: Mapping[str, str]) -> dict[str, str]:
        """From the variables that select the original to those that select the copy."""
        original = Path(node[SIM_NODE_VARIABLE]).parent
        for name in _TOOLKIT:
            shutil.copytree(original / name, self._copy / name, dirs_exist_ok=True)
        shutil.copy(node[SIM_NODE_VARIABLE], self._copy)
        self._control.write_text("read only to show that this disk keeps access times")
        for file in (*self._files(), self._control):
            os.utime(file, (0, 1))
        names = (SIM_NODE_VARIABLE, HOME_VARIABLE, "PATH")
        return {name: node[name].replace(str(original), str(self._copy)) for name in names}

    @property
    def was_read(self) -> bool:
        return any(file.stat().st_atime for file in self._files())

    @property
    def shows_reads(self) -> bool:
        """False on a disk that keeps no access times."""
        self._control.read_bytes()
        return bool(self._control.stat().st_atime)

    def _files(self) -> list[Path]:
        return list(filter(Path.is_file, self._copy.rglob("*")))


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
