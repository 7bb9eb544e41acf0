"""A process that imports once and forks on request, and the handles by which pytest talks to it.

The server has a session of its own and outlives pytest just long enough to clean up: when its socket closes, for
whatever reason, it stops everything below it and removes the scratch folder.
"""

import contextlib
import faulthandler
import gc
import importlib
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

from ascend_hil.ranks import processes
from ascend_hil.ranks.failures import HelperDied, HelperTimedOut, ImportFailed, Raised, RankError
from ascend_hil.ranks.wire import load_without_torch

CLEAN_UP_SECONDS = 20.0


class Child:
    """A fork of a server, which runs the functions that it is sent, one at a time."""

    def __init__(self, connection: Connection, log: Path) -> None:
        self._connection = connection
        self._log = log
        self._pid: int | None = None

    @property
    def alive(self) -> bool:
        return not self._connection.closed

    def call(self, function: Callable[..., Any], *args: Any, seconds: float) -> Any:
        try:
            if self._pid is None:
                self._greet(seconds)
            self._connection.send_bytes(pickle.dumps((function, args)))
            answer = self._receive(seconds)
        except (EOFError, ConnectionError):
            self.close()
            raise HelperDied("a helper process died", self._log.read_text(errors="replace")[-4000:]) from None
        except BaseException:
            self.close()
            raise
        if isinstance(answer, Raised):
            raise answer.hil_error or RankError(str(answer), answer.traceback, answer)
        return answer[0]

    def close(self) -> None:
        """Returns when the child has stopped its ranks and gone."""
        if self.alive and self._pid is not None:
            processes.send([self._pid], signal.SIGTERM)  # the server reaps nothing early, so the id is still ours
            with contextlib.suppress(EOFError, ConnectionError):
                while self._connection.poll(CLEAN_UP_SECONDS):
                    self._connection.recv_bytes()
                processes.send([self._pid], signal.SIGKILL)
        self._connection.close()

    def _greet(self, seconds: float) -> None:
        self._pid, failed_import = self._receive(seconds)
        if failed_import:
            raise ImportFailed(*failed_import)

    def _receive(self, seconds: float) -> Any:
        if not self._connection.poll(seconds):
            raise HelperTimedOut(f"a helper process gave no answer in {seconds:g} s")
        return load_without_torch(self._connection.recv_bytes())


class Server:
    def __init__(self, environment: Mapping[str, str], scratch: Path, preload: Sequence[str] = ()) -> None:
        self._socket, theirs = socket.socketpair()
        self._log = scratch / f"server-{'-'.join(preload) or 'bare'}.log"
        self._used = False
        with theirs, self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _MAIN, str(theirs.fileno()), str(scratch), *preload],
                pass_fds=[theirs.fileno()],
                env=environment,
                cwd=scratch,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def fork(self) -> Child:
        self._used = True
        ours, theirs = socket.socketpair()
        with theirs, contextlib.suppress(ConnectionError):  # a dead server shows as a dead child, with its log
            socket.send_fds(self._socket, [b"f"], [theirs.fileno()])
        return Child(Connection(ours.detach()), self._log)

    def close(self) -> None:
        self._socket.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2 * CLEAN_UP_SECONDS if self._used else 0)  # an unused one may still be importing
        self._process.kill()
        self._process.wait()


_MAIN = f"from {__name__} import serve; serve()"


def serve() -> NoReturn:
    descriptor, scratch, *preload = sys.argv[1:]
    del sys.argv[1:]  # MindSpeed parses the command line when it is imported
    control = socket.socket(fileno=int(descriptor))
    control.set_inheritable(False)
    faulthandler.enable()
    processes.adopt_orphans()
    failed_import = _preload(preload)
    with contextlib.suppress(ConnectionError):
        while descriptors := socket.recv_fds(control, 1, 1)[1]:
            if os.fork() == 0:
                control.close()
                _answer_calls(Connection(descriptors[0]), failed_import)
            os.close(descriptors[0])
    processes.stop_descendants(CLEAN_UP_SECONDS)
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


def _preload(modules: Sequence[str]) -> tuple[str, Raised] | None:
    for name in modules:
        try:
            with importing_for_forks():
                importlib.import_module(name)
        except Exception as error:
            return name, Raised.of(error)
    return None


@contextlib.contextmanager
def importing_for_forks() -> Iterator[None]:
    """Disable GC while importing, then freeze it, so that forked ranks keep sharing memory pages."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _answer_calls(connection: Connection, failed_import: tuple[str, Raised] | None) -> NoReturn:
    try:
        os.set_inheritable(connection.fileno(), False)
        os.register_at_fork(after_in_child=connection.close)  # so that it closes when this process dies
        processes.die_with_parent()
        signal.signal(signal.SIGTERM, _leave)
        connection.send((os.getpid(), failed_import))
        while True:
            request = connection.recv_bytes()
            try:
                function, args = pickle.loads(request)
                answer = pickle.dumps([function(*args)])
            except Exception as error:
                answer = pickle.dumps(Raised.of(error))
            connection.send_bytes(answer)
    finally:
        os._exit(0)


def _leave(*_: object) -> NoReturn:
    """Unwinds through the supervisor, which stops its ranks on the way."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise SystemExit
