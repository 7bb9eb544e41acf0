"""The child processes that a run keeps: servers, a supervisor for each set of imports, and one for questions."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

from ascend_hil.errors import NotRun
from ascend_hil.paths import root, temporary_dir
from ascend_hil.ranks.failures import HelperTimedOut, ImportFailed, RankError, RankTimedOut
from ascend_hil.ranks.network import confine_to_loopback, has_only_loopback
from ascend_hil.ranks.program import Imports
from ascend_hil.ranks.server import Child, Server, importing_for_forks
from ascend_hil.simulation import release_device, runnable_vllm

START_UP_SECONDS = 600.0  # imports from a cold network disk, on a busy node
_NO_NODE: Mapping[str, str] = MappingProxyType({})


class ChildProcesses:
    def __init__(self, environment: Mapping[str, str], scale: float) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="ascend-hil-", dir=temporary_dir()))
        self._environment = dict(environment)
        self._start_up = START_UP_SECONDS * scale
        self._bare = Server(environment, self.scratch)  # also removes the scratch folder if pytest is killed
        self._verl: Server | None = None
        self._asked: Child | None = None
        self._loaded: set[Imports] = set()
        self._supervisors: dict[tuple[Imports | None, str | None], tuple[Child, bool]] = {}
        self._broken: dict[Imports, ImportFailed] = {}

    @property
    def forks_ranks(self) -> bool:
        return self._verl is not None

    def preload_verl(self, simulation: Mapping[str, str]) -> None:
        """Only for nodes that the harness simulates: forking is untried on hardware."""
        self._verl = Server(self._environment | dict(simulation), self.scratch, preload=["verl"])

    def ask(self, imports: Imports, function: Callable[..., Any], *args: Any, seconds: float) -> Any:
        """Run a function that touches no device, in one long-lived child."""
        if self._asked is None or not self._asked.alive:
            self._asked, self._loaded = (self._verl or self._bare).fork(), set()
        if imports not in self._loaded:
            with self.importing(imports):
                self._load(self._asked, imports)
            self._loaded.add(imports)
        try:
            return self._asked.call(function, *args, seconds=seconds)
        except HelperTimedOut as error:  # it was in the function, which calls the subject
            raise RankTimedOut(str(error)) from None

    def supervisor(self, imports: Imports, confined: bool, node: Mapping[str, str] = _NO_NODE) -> tuple[Child, bool]:
        """The child that starts ranks with these imports, and whether loopback is its only network.

        `node` has the variables that select a simulated node. Imports that initialise the device, as MindSpeed's do,
        remember its chip, so their supervisor serves that node alone.
        """
        spawns = imports.device and not self.forks_ranks
        loaded = None if spawns else imports
        for_any_node, for_this_node = (loaded, None), (loaded, repr(node))
        for key in (for_any_node, for_this_node):
            if key in self._supervisors and self._supervisors[key][0].alive:
                return self._supervisors[key]
        child = (self._verl if imports.device and self._verl else self._bare).fork()
        private = child.call(confine_to_loopback if confined else has_only_loopback, seconds=self._start_up)
        knows_the_chip = not spawns and self._load(child, imports, node if imports.device else _NO_NODE)
        self._supervisors[for_this_node if knows_the_chip else for_any_node] = child, private
        return child, private

    def dedicated(self, imports: Imports) -> Child:
        """A child for the caller alone."""
        child = self._bare.fork()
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

    def _load(self, child: Child, imports: Imports, node: Mapping[str, str] = _NO_NODE) -> bool:
        """Whether the imports initialised the simulated device."""
        try:
            return bool(child.call(_load_here, imports, self.forks_ranks, dict(node), seconds=self._start_up))
        except RankError as error:
            child.close()
            raise ImportFailed(", ".join(imports.modules), error.raised) from None

    def close(self) -> None:
        for server in (self._verl, self._bare):
            if server:
                server.close()
        shutil.rmtree(self.scratch, ignore_errors=True)


Helpers = ChildProcesses  # its name in 0.1


def stand_in_folders(imports: Imports) -> list[str]:
    """The real vLLM takes its stand-in's place wherever it can run."""
    real = {"vllm"} if imports.stand_ins and runnable_vllm(sys.path) else set()
    return [str(root() / "mocks" / "stand_ins" / name) for name in imports.stand_ins if name not in real]


def _load_here(imports: Imports, simulated: bool, node: Mapping[str, str]) -> bool:
    os.environ.update(node)
    if simulated:
        sys.path[:0] = stand_in_folders(imports)
        # Ranks outnumber cores. Without this, gloo's threads preempt the holder of the lock that they then spin on.
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    if not imports.device:
        os.environ.update(TORCH_DEVICE_BACKEND_AUTOLOAD="0", ASCEND_RT_VISIBLE_DEVICES="")
    with importing_for_forks():
        imports.load()
    return simulated and release_device()
