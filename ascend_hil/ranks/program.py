"""What a check hands to its ranks, and what each rank is told about itself."""

import copy
import importlib
import math
import pickle
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ascend_hil.files import write_whole

LEFTOVERS_FILE = "leftovers"


@dataclass(frozen=True)
class Imports:
    """What a family of programs imports. Where ranks are forked, each set is imported once for the whole run."""

    modules: tuple[str, ...] = ()
    without: tuple[str, ...] = ()  # packages to hide, on every kind of node
    stand_ins: tuple[str, ...] = ()  # folders of mocks/stand_ins/, for what only a vendor image has
    device: bool = True  # False for references: a process that has neither torch_npu nor its fake

    @property
    def loaded(self) -> bool:
        return sys.modules.keys() >= set(self.modules)

    def hide(self) -> None:
        hidden = self.without if self.device else (*self.without, "torch_npu")
        for name in hidden:
            sys.modules.setdefault(name, None)  # type: ignore[arg-type]  # None makes the import fail

    def load(self) -> None:
        self.hide()
        for name in self.modules:
            importlib.import_module(name)


@dataclass(frozen=True)
class Program:
    """A function by name, so that pytest's own process need not import its module, or torch."""

    module: str
    name: str
    imports: Imports

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return getattr(importlib.import_module(self.module), self.name)(*args, **kwargs)


class RankModule:
    """A module of rank programs. `RankModule("suites.ipc.sharing").export` is its function `export`."""

    def __init__(
        self, module: str, *, without: tuple[str, ...] = (), stand_ins: tuple[str, ...] = (), device: bool = True
    ) -> None:
        self._module = module
        self._imports = Imports((module,), without, stand_ins, device)

    def of(self, module: str) -> Self:
        """The programs of a small module that needs the same imports. They take seconds, and are then made once."""
        other = copy.copy(self)
        other._module = module
        return other

    def __getattr__(self, name: str) -> Program:
        if name.startswith(("_", "pytest")):  # pytest inspects whatever a test module holds
            raise AttributeError(name)
        return Program(self._module, name, self._imports)


def imports_of(program: Callable[..., Any]) -> Imports:
    return program.imports if isinstance(program, Program) else Imports()


@dataclass(frozen=True)
class Rank:
    """The first argument of every rank program."""

    index: int
    count: int
    device_index: int | None  # among the devices that this rank sees; already the current device
    folder: Path  # scratch space, shared by the launch's ranks on this node and removed with it
    seconds: float = math.inf  # from now to the launch's deadline
    may_fork: bool = False  # whether forks of this process can open devices, as long as it has opened none

    def post(self, event: str, value: Any = None) -> None:
        """Announce an event to the other ranks."""
        write_whole(self._event_file(event), pickle.dumps(value))

    def posted(self, event: str) -> bool:
        return self._event_file(event).exists()

    def wait(self, event: str) -> Any:
        """Block until some rank has posted `event`, and return its value. The launch's deadline bounds the wait."""
        started = time.monotonic()
        while not self.posted(event):  # a long wait looks less often, and leaves the core to the rank that works
            time.sleep(min(0.002 + (time.monotonic() - started) / 20, 0.05))
        return pickle.loads(self._event_file(event).read_bytes())

    def remove_afterwards(self, pattern: str) -> None:
        """Have files outside the scratch folder removed however the launch ends. The glob must match ours alone."""
        with (self.folder / LEFTOVERS_FILE).open("a") as patterns:
            print(pattern, file=patterns)

    def _event_file(self, event: str) -> Path:
        return self.folder / f"event-{event}"
