"""Processes that import once and fork on request, and the handles by which pytest talks to them.

A root server has a session of its own and outlives pytest just long enough to clean up: when its owner's socket closes,
for whatever reason, it stops everything below it and removes the scratch folder. Any server can fork another, which
imports more. Each listens in the scratch folder, so that all processes of a run can use it.
"""

import contextlib
import faulthandler
import fcntl
import functools
import gc
import importlib
import os
import pickle
import select
import selectors
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Any, NoReturn

from ascend_hil.ranks import processes
from ascend_hil.ranks.failures import HelperDied, HelperTimedOut, ImportFailed, Raised, RankError
from ascend_hil.ranks.wire import load_without_torch

CLEAN_UP_SECONDS = 20.0
_FORK, _END = b"f", b"e"  # any other request is the pickled preparation of a new server
_LONGEST_REQUEST = 1 << 18

_FailedImport = tuple[str, Raised] | None


class Child:
    """A fork of a server, which runs the functions that it is sent, one at a time."""

    def __init__(self, connection: Connection, log: Path) -> None:
        self._connection = connection
        self._log = log
        self._pid: int | None = None

    @property
    def alive(self) -> bool:
        return not self._connection.closed

    def wait_until_ready(self, seconds: float) -> None:
        """Until its server has ended its imports."""
        if self._pid is None:
            with self._closing_on_failure():
                self._pid, failed_import = self._receive(seconds)
                if failed_import:
                    raise ImportFailed(*failed_import)

    def call(self, function: Callable[..., Any], *args: Any, seconds: float) -> Any:
        self.wait_until_ready(seconds)
        with self._closing_on_failure():
            self._connection.send_bytes(pickle.dumps((function, args)))
            answer = self._receive(seconds)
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

    @contextlib.contextmanager
    def _closing_on_failure(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, ConnectionError):
            self.close()
            raise HelperDied("a helper process died", self._log.read_text(errors="replace")[-4000:]) from None
        except BaseException:
            self.close()
            raise

    def _receive(self, seconds: float) -> Any:
        if not self._connection.poll(seconds):
            raise HelperTimedOut(f"a helper process gave no answer in {seconds:g} s")
        return load_without_torch(self._connection.recv_bytes())


class ForkServer:
    """One process's use of a server. The children that it got stop when it closes this, or dies."""

    def __init__(self, folder: Path, name: str) -> None:
        self.folder = folder
        self._name = name
        self._log = folder / "servers.log"
        self._socket: socket.socket | None = None
        self._derived: dict[str, ForkServer] = {}
        self._users: IO[str] | None = None  # of a derived server: a file on which each user holds a shared lock

    def fork(self) -> Child:
        ours, theirs = socket.socketpair()
        with theirs:
            self._request(_FORK, theirs)
        return Child(Connection(ours.detach()), self._log)

    def derived(self, name: str, what: str, prepare: Callable[[], None]) -> "ForkServer":
        """The run's server of that name. If there is none, this one forks it, and it first calls `prepare`.

        That takes place in the background. If it raises, each child reports that `what` does not import.
        """
        server = self._derived.setdefault(name, ForkServer(self.folder, name))
        server._users = server._users or (self.folder / f"{name}.users").open("w+")
        fcntl.flock(server._users, fcntl.LOCK_SH)
        with (self.folder / "servers.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                _connection(self.folder, name).close()
            except (FileNotFoundError, ConnectionRefusedError):  # never started, or dead
                with _listener(self.folder, name) as listener:
                    self._request(pickle.dumps((what, prepare)), listener)
        return server

    def release(self, name: str) -> None:
        """Stop using that derived server. Its last user ends it, and `derived` then starts a new one."""
        server = self._derived.pop(name, None)
        if server and server._users:
            with contextlib.closing(server), contextlib.suppress(BlockingIOError):
                fcntl.flock(server._users, fcntl.LOCK_EX | fcntl.LOCK_NB)
                server._request(_END)
                socket_file(self.folder, name).unlink(missing_ok=True)

    def close(self) -> None:
        for each in filter(None, (*self._derived.values(), self._socket, self._users)):
            each.close()
        self._socket = self._users = None

    def _request(self, request: bytes, *carried: socket.socket) -> None:
        for _ in range(2):  # the server may have died and been replaced
            try:
                self._socket = self._socket or _connection(self.folder, self._name)
                socket.send_fds(self._socket, [request], [each.fileno() for each in carried])
            except (ConnectionError, FileNotFoundError):  # a dead server shows as a dead child, with its log
                if self._socket:
                    self._socket.close()
                self._socket = None
            else:
                return


class Server(ForkServer):
    """A root server, named for what it imports."""

    def __init__(self, environment: Mapping[str, str], scratch: Path, preload: Sequence[str] = ()) -> None:
        super().__init__(scratch, "-".join(preload) or "bare")
        self._owner, theirs = socket.socketpair()
        with theirs, _listener(scratch, self._name) as listener, self._log.open("ab") as log:
            descriptors = [theirs.fileno(), listener.fileno()]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _MAIN, *map(str, descriptors), str(scratch), *preload],
                pass_fds=descriptors,
                env=environment,
                cwd=scratch,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def close(self) -> None:
        serving = bool(select.select([self._owner], [], [], 0)[0])  # else it is still importing, and has no children
        super().close()
        self._owner.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2 * CLEAN_UP_SECONDS if serving else 0)
        self._process.kill()
        self._process.wait()


def socket_file(folder: Path, name: str) -> Path:
    return folder / f"{name}.socket"


@contextlib.contextmanager
def _address(folder: Path, name: str) -> Iterator[str]:
    """A socket's path holds at most 107 bytes, however long TMPDIR is."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield str(socket_file(Path(f"/proc/self/fd/{descriptor}"), name))
    finally:
        os.close(descriptor)


def _listener(folder: Path, name: str) -> socket.socket:
    """Made by the caller, so that requests queue while the new server imports."""
    socket_file(folder, name).unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with _address(folder, name) as address:
        listener.bind(address)
    listener.listen(socket.SOMAXCONN)
    return listener


def _connection(folder: Path, name: str) -> socket.socket:
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as client, _address(folder, name) as address:
        client.connect(address)
        return client.dup()


_MAIN = f"from {__name__} import serve; serve()"


def serve() -> NoReturn:
    """The entry point of a root server."""
    owner, listener = (socket.socket(fileno=int(descriptor)) for descriptor in sys.argv[1:3])
    scratch, *preload = sys.argv[3:]
    del sys.argv[1:]  # MindSpeed parses the command line when it is imported
    owner.set_inheritable(False)
    listener.set_inheritable(False)
    faulthandler.enable()
    processes.adopt_orphans()
    failed_import = _prepared(", ".join(preload), functools.partial(_import, preload))
    with contextlib.suppress(ConnectionError):
        owner.send(b"serving")
        _Serving(listener, failed_import).run(owner)
    processes.stop_descendants(CLEAN_UP_SECONDS)
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


class _Serving:
    def __init__(self, listener: socket.socket, failed_import: _FailedImport) -> None:
        self._listener = listener
        self._failed_import = failed_import
        self._children: dict[socket.socket, list[int]] = {}  # by client; none is reaped, so their ids stay ours
        self._selector = selectors.PollSelector()

    def run(self, *until_closed: socket.socket) -> None:
        for each in (self._listener, *until_closed):
            self._selector.register(each, selectors.EVENT_READ, each)
        while True:
            for key, _ in self._selector.select():
                if key.data in until_closed:
                    return
                if key.data is self._listener:
                    client, _ = self._listener.accept()
                    self._children[client] = []
                    self._selector.register(client, selectors.EVENT_READ, client)
                else:
                    self._answer(key.data)

    def _answer(self, client: socket.socket) -> None:
        request, descriptors, *_ = socket.recv_fds(client, _LONGEST_REQUEST, 1)
        if request == _END:
            _leave_after_children()
        if not descriptors:  # a client that has died no longer holds its leases, so its ranks must stop
            processes.send(self._children.pop(client), signal.SIGTERM)
            self._selector.unregister(client)
            client.close()
            return
        if (child := os.fork()) == 0:
            self._become(request, descriptors[0])
        os.close(descriptors[0])
        if request == _FORK:
            self._children[client].append(child)

    def _become(self, request: bytes, descriptor: int) -> NoReturn:
        try:
            processes.die_with_parent()
            os.set_inheritable(descriptor, False)
            for key in self._selector.get_map().values():
                key.data.close()
            if request == _FORK:
                _answer_calls(Connection(descriptor), self._failed_import)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            failed_import = self._failed_import or _prepared(*pickle.loads(request))
            signal.signal(signal.SIGTERM, _leave_after_children)
            _Serving(socket.socket(fileno=descriptor), failed_import).run()
        finally:
            os._exit(0)


def _import(modules: Sequence[str]) -> None:
    with importing_for_forks():
        for name in modules:
            importlib.import_module(name)


def _prepared(what: str, prepare: Callable[[], None]) -> _FailedImport:
    try:
        prepare()
    except Exception as error:
        return what, Raised.of(error)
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


def _answer_calls(connection: Connection, failed_import: _FailedImport) -> NoReturn:
    os.register_at_fork(after_in_child=connection.close)  # so that it closes when this process dies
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


def _leave_after_children(*_: object) -> NoReturn:
    """They got the same signal, and would be killed in the middle of their clean-up."""
    processes.wait_for_children(CLEAN_UP_SECONDS)
    os._exit(0)


def _leave(*_: object) -> NoReturn:
    """Unwinds through the supervisor, which stops its ranks on the way."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise SystemExit
