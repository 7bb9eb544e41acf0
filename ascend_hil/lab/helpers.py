"""The child processes that one pytest process keeps: a supervisor for each set of imports, and one for questions."""

import contextlib
import dataclasses
import functools
import os
import shutil
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

from ascend_hil.errors import NotRun
from ascend_hil.lab.fork_servers import (
    Contents,
    NeedsRuntime,
    derive,
    learnt_node,
    load,
    name_for,
    node_of,
    ready_child,
)
from ascend_hil.paths import temporary_dir
from ascend_hil.ranks.failures import HelperTimedOut, ImportFailed, RankError, RankTimedOut
from ascend_hil.ranks.network import confine_to_loopback, has_only_loopback
from ascend_hil.ranks.program import Imports
from ascend_hil.ranks.server import Child, ForkServer, Server, socket_file
from ascend_hil.simulation import release_device

START_UP_SECONDS = 600.0  # imports from a cold network disk, on a busy node
WORKER_VARIABLE = "PYTEST_XDIST_WORKER"
_NO_NODE: Mapping[str, str] = MappingProxyType({})
_VERL = "verl"
# A server holds up to 0.5 GB, so it is released after this many requests in a row for others. A launch makes up to 3.
_IDLE_REQUESTS = 200
# Files among the run's sockets, by which all its processes act alike.
_SOC_NAME = "soc-name"  # of a node that was found
_SPAWN = "spawn"  # no rank is forked; with a suffix, none of one family


class ChildProcesses:
    def __init__(self, environment: Mapping[str, str], scale: float, servers: Path | None = None) -> None:
        """`servers` is the folder of another process's fork servers, which outlive this one. Else it starts its own."""
        self.scratch = Path(tempfile.mkdtemp(prefix="" if servers else "ascend-hil-", dir=servers or temporary_dir()))
        self.servers = servers or self.scratch
        self._environment = dict(environment)
        self._start_up = START_UP_SECONDS * scale
        # The first also removes the scratch folder if pytest is killed.
        self._own = [] if servers else [Server(environment, self.scratch)]
        self._bare, self._verl = (ForkServer(self.servers, name) for name in ("bare", _VERL))
        self._verl_contents: Contents | None = None
        self._asked: Child | None = None
        self._loaded: set[Imports] = set()
        self._supervisors: dict[tuple[Imports | None, str | None], tuple[Child, bool]] = {}
        self._broken: dict[Imports, ImportFailed] = {}
        self._recent: deque[Imports | None] = deque(maxlen=_IDLE_REQUESTS)
        self._held: dict[Imports, set[tuple[ForkServer, str]]] = {}  # each server's parent and name

    @property
    def forks_ranks(self) -> bool:
        """The same in all processes of a run."""
        return self.has_verl and not (self.servers / _SPAWN).exists()

    @property
    def has_verl(self) -> bool:
        return socket_file(self.servers, _VERL).exists()

    def spawns(self, imports: Imports) -> bool:
        """Whether ranks with these imports start as new processes. References never do."""
        return imports.device and (not self.forks_ranks or self._spawn_file(imports).exists())

    def preload_verl(self, simulation: Mapping[str, str]) -> None:
        """For nodes that the harness simulates."""
        watched = node_of(self.servers, _VERL).copy(simulation)
        self._own.append(Server(self._environment | dict(simulation) | watched, self.servers, preload=[_VERL]))

    def preload_verl_outside_the_runtime(self, soc_name: str, variables: Mapping[str, str]) -> None:
        """For a node that was found."""
        (self.servers / _SOC_NAME).write_text(soc_name)
        self._verl_contents = Contents(Imports((_VERL,)), tuple(variables.items()), soc_name=soc_name)
        derive(self._bare, _VERL, self._verl_contents)

    def wait_for_verl(self) -> None:
        """Raises NeedsRuntime if no server can hold it."""
        assert self._verl_contents
        ready_child(self._bare, _VERL, self._verl_contents, self._start_up).close()

    def stop_forking(self, imports: Imports | None = None) -> None:
        """For the ranks with these imports, or else for all."""
        self._spawn_file(imports).touch()

    def resume_forking(self) -> None:
        self._spawn_file(None).unlink()

    def ask(self, imports: Imports, function: Callable[..., Any], *args: Any, seconds: float) -> Any:
        """Run a function that touches no device, in one long-lived child."""
        if self._asked is None or not self._asked.alive:
            self._asked, self._loaded = self._working_here(self._parent_for(Imports()).fork()), set()
        if imports not in self._loaded:
            with self.importing(imports):
                self._load(self._asked, imports)
            self._loaded.add(imports)
        try:
            return self._asked.call(function, *args, seconds=seconds)
        except HelperTimedOut as error:  # it was in the function, which calls the subject
            raise RankTimedOut(str(error)) from None

    def end_questions(self) -> None:
        """The next question starts a new child."""
        if self._asked:
            self._asked.close()

    def supervisor(self, imports: Imports, confined: bool, node: Mapping[str, str] = _NO_NODE) -> tuple[Child, bool]:
        """The child that starts ranks with these imports, and whether loopback is its only network.

        `node` has the variables that select a simulated node. Imports that ask about its chip, as MindSpeed's do,
        may remember the answer, so their supervisor serves that node alone.
        """
        loaded = None if self.spawns(imports) else imports
        self._recent.append(loaded)
        for idle in self._held.keys() - self._recent:
            self._release(idle)
        for_any_node, for_this_node = (loaded, None), (loaded, repr(node))
        for key in (for_this_node,) if self._imports_kept_a_node(imports) else (for_any_node, for_this_node):
            if key in self._supervisors and self._supervisors[key][0].alive:
                return self._supervisors[key]
        child = self._working_here(self._holding(imports, confined, node) if loaded else self._bare.fork())
        private = child.call(confine_to_loopback if confined else has_only_loopback, seconds=self._start_up)
        knows_the_chip = child.call(learnt_node, seconds=self._start_up) is not None
        self._supervisors[for_this_node if knows_the_chip else for_any_node] = child, private
        return child, private

    def start_importing(self, imports: Imports, node: Mapping[str, str]) -> None:
        """In the background, for a later launch on a node that the harness simulates."""
        if not self.spawns(imports):
            contents = Contents(imports, tuple(node.items()), simulated=True)
            derive(*self._place_of(contents), contents)

    def serves_any_node(self, imports: Imports, node: Mapping[str, str]) -> bool:
        """Whether these imports have asked nothing about their simulated chip."""
        self.supervisor(imports, confined=True, node=node)
        return (imports, None) in self._supervisors and not self._imports_kept_a_node(imports)

    def served_another_node(self, supervisor: Child, imports: Imports) -> bool:
        """Whether its last launch may have. `supervisor()` then gives one that serves a single node."""
        is_for_any_node = self._supervisors.get((imports, None), (None,))[0] is supervisor
        return is_for_any_node and self._imports_kept_a_node(imports)

    def _imports_kept_a_node(self, imports: Imports) -> bool:
        """An import may keep the path of npu-smi or CANN, by which a later launch reads the first node's files."""
        servers = (_VERL, name_for(imports, None))
        return imports.device and any(node_of(self.servers, name).was_read for name in servers)

    def dedicated(self, imports: Imports) -> Child:
        """A child for the caller alone."""
        child = self._working_here(self._bare.fork())
        self._load(child, imports)
        return child

    @contextlib.contextmanager
    def importing(self, imports: Imports) -> Iterator[None]:
        """A subject that does not import is one error. The other checks that need it are not run."""
        if imports in self._broken:
            raise NotRun(self._broken[imports].cause, "See the first error.")
        try:
            yield
        except ImportFailed as error:
            self._broken[imports] = error
            raise

    def close(self) -> None:
        for child, _ in self._supervisors.values():
            child.close()
        self._bare.close()
        self._verl.close()
        for server in reversed(self._own):
            server.close()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _spawn_file(self, imports: Imports | None) -> Path:
        return self.servers / (f"{_SPAWN}-{name_for(imports)}" if imports else _SPAWN)

    def _parent_for(self, imports: Imports) -> ForkServer:
        return self._verl if imports.device and self.forks_ranks else self._bare

    def _holding(self, imports: Imports, simulated: bool, node: Mapping[str, str]) -> Child:
        named = self.servers / _SOC_NAME
        soc_name = named.read_text() if imports.device and named.exists() else None
        contents = Contents(imports, tuple(node.items()) if imports.device else (), simulated, soc_name)
        child_with = functools.partial(self._child_with, self._held.setdefault(imports, set()))
        try:
            child = child_with(contents)
        except NeedsRuntime:  # each rank imports them once it has its device
            return child_with(dataclasses.replace(contents, imports=dataclasses.replace(imports, modules=())))
        learnt = child.call(learnt_node, seconds=self._start_up)
        if learnt == node or not (learnt or self._imports_kept_a_node(imports)):
            return child
        child.close()
        return child_with(dataclasses.replace(contents, for_one_node=True))

    def _child_with(self, held: set[tuple[ForkServer, str]], contents: Contents) -> Child:
        held.add(place := self._place_of(contents))
        return ready_child(*place, contents, self._start_up)

    def _place_of(self, contents: Contents) -> tuple[ForkServer, str]:
        """The parent and the name of the server that holds them."""
        name = name_for(contents.imports, contents.variables if contents.for_one_node else None)
        imports_anew = contents.for_simulated_nodes and (self._verl_asked or node_of(self.servers, _VERL).was_read)
        return self._bare if imports_anew else self._parent_for(contents.imports), name

    def _release(self, imports: Imports) -> None:
        for key in [key for key in self._supervisors if key[0] == imports]:
            self._supervisors.pop(key)[0].close()
        # Families that cannot be imported outside the runtime may share one server.
        for parent, name in self._held.pop(imports).difference(*self._held.values()):
            parent.release(name)

    @functools.cached_property
    def _verl_asked(self) -> bool:
        """Whether `import verl` has asked about the first simulated chip. Each other one must then import it anew."""
        with contextlib.closing(self._verl.fork()) as child:
            return bool(child.call(release_device, seconds=self._start_up))

    def _working_here(self, child: Child) -> Child:
        child.call(_work_for, self.scratch, os.environ.get(WORKER_VARIABLE, ""), seconds=self._start_up)
        return child

    def _load(self, child: Child, imports: Imports) -> None:
        try:
            child.call(load, imports, seconds=self._start_up)
        except RankError as error:
            child.close()
            raise ImportFailed(", ".join(imports.modules), error.raised) from None


def _work_for(folder: Path, worker: str) -> None:
    """All workers share the servers, so a child learns only now whose it is. A trace needs to know."""
    os.chdir(folder)
    os.environ[WORKER_VARIABLE] = worker
