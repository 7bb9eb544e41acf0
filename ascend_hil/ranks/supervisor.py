"""Starts the ranks of one launch, watches them, collects their output, and leaves nothing of them behind."""

import contextlib
import os
import pickle
import selectors
import shutil
import signal
import socket
import sys
import tempfile
import time
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NoReturn

from ascend_hil.ranks import processes, races, rank_main
from ascend_hil.ranks.network import free_port
from ascend_hil.ranks.program import LEFTOVERS_FILE
from ascend_hil.ranks.wire import Launch, LaunchResult, RankResult, RankSpec

LOG_VARIABLE = "ASCEND_PROCESS_LOG_PATH"
_KEPT_BYTES = 128 << 10  # at each end
_CANN_LINES = 200

STOP_FILE = "stop"  # in the scratch folder: a rank on another node has failed
_SETTLE_SECONDS = 0.05  # a crash can reach a peer as an error before it reaches us as an exit
_LONGEST_SCRATCH = 40
_STACK_SECONDS = 0.5
_TERMINATE_SECONDS = 2.0
_EXIT_SECONDS = 30.0  # a spawned rank gives its device back as it exits


class BoundedOutput:
    """Keeps the start and the end, so that a flood fills neither memory nor disk."""

    def __init__(self) -> None:
        self._head = bytearray()
        self._tail = bytearray()
        self._dropped = 0

    def add(self, data: bytes) -> None:
        room = _KEPT_BYTES - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        excess = max(0, len(self._tail) - _KEPT_BYTES)
        del self._tail[:excess]
        self._dropped += excess

    def text(self) -> str:
        gap = f"\n[... {self._dropped} bytes left out ...]\n".encode() if self._dropped else b""
        return (self._head + gap + self._tail).decode(errors="replace")


def cann_errors(logs: Iterable[Path]) -> str:
    """The first error lines. They start `[ERROR] MODULE(pid,name):time`."""
    lines: list[str] = []
    for log in sorted(logs):
        with log.open(errors="replace") as file:
            errors = (line[:2000].rstrip() for line in file if line.startswith("[ERROR]"))
            lines += [line for _, line in zip(range(_CANN_LINES), errors, strict=False)]
    return "\n".join(sorted(lines, key=lambda line: line.partition("):")[2])[:_CANN_LINES])


class _Process:
    """One rank, as its supervisor sees it."""

    def __init__(self, launch: Launch, spec: RankSpec, folder: Path, environment: dict[str, str]) -> None:
        self.index = spec.index
        self.output = BoundedOutput()
        self.ready = self.answered = False
        self.death: str | None = None
        self.signal: int | None = None
        self._folder = folder
        self.control, theirs = socket.socketpair()
        self.pipe, their_pipe = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            self.control.close()
            _become_rank(launch, spec, folder, environment, theirs, their_pipe)
        theirs.close()
        os.close(their_pipe)

    def read_output(self) -> bool:
        data = os.read(self.pipe, 1 << 16)
        self.output.add(data)
        return bool(data)

    def read_control(self) -> bool:
        data = self.control.recv(16)
        self.ready |= bool(data)
        self.answered |= rank_main.ANSWERED in data
        return bool(data)

    def notice_death(self) -> None:
        """Leaves the process unreaped, so that its id cannot pass to a stranger before we have signalled it."""
        ended = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if ended and ended.si_code == os.CLD_EXITED:
            self.death = f"exited with status {ended.si_status}"
        elif ended:
            self.signal = ended.si_status
            self.death = f"was killed by signal {ended.si_status} ({signal.strsignal(ended.si_status)})"

    def result(self) -> RankResult:
        if self.answered:
            return pickle.loads(rank_main.result_file(self._folder, self.index).read_bytes())  # type: ignore[no-any-return]
        return RankResult(self.index, death=self.death, signal=self.signal)


class _Supervision:
    def __init__(self, launch: Launch, folder: Path) -> None:
        self._launch = launch
        self._folder = folder
        self._ranks: list[_Process] = []
        self._selector = selectors.PollSelector()
        self._results: dict[int, RankResult] = {}
        self._shared_memory_before = processes.shared_memory()

    def run(self) -> LaunchResult:
        outcome, started = LaunchResult([], start_method=self._start_method()), time.monotonic()
        try:
            self._start()
            outcome.expired_after = self._watch()
        finally:
            with _undisturbed():
                outcome.unstoppable = self._stop()
        outcome.seconds = time.monotonic() - started
        outcome.ranks = [self._final_result(rank) for rank in self._ranks]
        outcome.races = races.races_in(self._folder / "races")
        inherited = _inherited_logs(rank.pid for rank in self._ranks) if self._launch.verifies_mask else []
        if not self._succeeded():
            outcome.cann_log = cann_errors([*(self._folder / "cann").rglob("*.log"), *inherited])
        for log in inherited:
            log.unlink()
        if len(self._ranks) < self._launch.count:
            outcome.events = {path.name: path.read_bytes() for path in (self._folder / "shared").glob("event-*")}
        return outcome

    def _start_method(self) -> str:
        if self._launch.spawn:
            return "spawn"
        return "fork" if self._launch.imports.loaded else "fork, then import"

    def _start(self) -> None:
        for name in ("shared", "cann", "tmp"):
            (self._folder / name).mkdir()
        environment = {
            "WORLD_SIZE": str(self._launch.count),
            "LOCAL_WORLD_SIZE": str(len(self._launch.ranks)),
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(free_port()),
            "DIST_INIT_METHOD": f"file://{self._folder}/rendezvous",
            LOG_VARIABLE: str(self._folder / "cann"),
            races.LOG_VARIABLE: str(self._folder / "races"),
            "TMPDIR": str(self._folder / "tmp"),
            "TORCH_EXTENSIONS_DIR": str(_extensions_folder(Path.cwd())),
        } | self._launch.environment
        for spec in self._launch.ranks:
            rank = _Process(self._launch, spec, self._folder, environment)
            self._ranks.append(rank)
            self._selector.register(rank.pipe, selectors.EVENT_READ, rank.read_output)
            self._selector.register(rank.control, selectors.EVENT_READ, rank.read_control)

    def _watch(self) -> float | None:
        """Until all have answered or one has failed. Returns the allowance that ran out, if one did."""
        allowance, start, running = self._launch.start_up_seconds, time.monotonic(), False
        while not (self._succeeded() and self._other_nodes_answered()):
            self._pump(0.1)
            if any(result.value is None for result in self._results.values()):
                self._pump_for(_SETTLE_SECONDS)
                break
            if not running and all(rank.ready for rank in self._ranks):
                allowance, start, running = self._launch.seconds, time.monotonic(), True
            if (expired := time.monotonic() - start > allowance) or Path(STOP_FILE).exists():
                processes.send([rank.pid for rank in self._ranks if not rank.answered], signal.SIGUSR2)
                time.sleep(_STACK_SECONDS)
                return allowance if expired else None
        return None

    def _pump(self, seconds: float) -> None:
        self._read(seconds)
        for rank in self._ranks:
            if rank.index not in self._results:
                rank.notice_death()
                if rank.answered or rank.death:
                    self._results[rank.index] = rank.result()

    def _pump_for(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self._pump(left)

    def _read(self, seconds: float) -> bool:
        events = self._selector.select(seconds)
        for key, _ in events:
            if not key.data():
                self._selector.unregister(key.fileobj)
        return bool(events)

    def _succeeded(self) -> bool:
        return sum(result.value is not None for result in self._results.values()) == len(self._launch.ranks)

    def _other_nodes_answered(self) -> bool:
        """Ranks stay until every node's have answered: an early exit would break the others' connections."""
        if len(self._ranks) == self._launch.count:
            return True
        events = [self._folder / "shared" / f"event-answered-{index}" for index in range(self._launch.count)]
        for rank in self._ranks:
            events[rank.index].touch()
        return all(event.exists() for event in events)

    def _stop(self) -> list[int]:
        new = processes.shared_memory() - self._shared_memory_before
        ours = new and new & processes.mapped_shared_memory(processes.descendants(os.getpid()))
        if self._succeeded():
            self._release()
        unstoppable = processes.stop_descendants(_TERMINATE_SECONDS)
        processes.remove_shared_memory(ours)
        _remove_leftovers(self._folder / "shared" / LEFTOVERS_FILE)
        while not unstoppable and self._read(0):
            pass
        for rank in self._ranks:
            os.close(rank.pipe)
            rank.control.close()
        return unstoppable

    def _release(self) -> None:
        for rank in self._ranks:
            with contextlib.suppress(ConnectionError):
                rank.control.send(b"x")
        end = time.monotonic() + _EXIT_SECONDS
        while time.monotonic() < end and not all(rank.death for rank in self._ranks):
            self._read(0.002)
            for rank in self._ranks:
                rank.notice_death()

    def _final_result(self, rank: _Process) -> RankResult:
        result = self._results.get(rank.index, RankResult(rank.index))
        result.output = rank.output.text()
        with contextlib.suppress(FileNotFoundError):
            result.stack = rank_main.stack_file(self._folder, rank.index).read_text(errors="replace")
        return result


def supervise(launch: Launch) -> LaunchResult:
    """Runs in a child of a server, whose working directory is the scratch folder and whose only children are ranks."""
    processes.adopt_orphans()
    folder = Path(tempfile.mkdtemp(prefix="", dir=_short_path_to_scratch()))
    try:
        return _Supervision(launch, folder).run()
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _inherited_logs(pids: Iterable[int]) -> list[Path]:
    """CANN chooses its log folder as it loads, so a forked rank writes into its server's, under its own process id.

    Source: src/dfx/log/liblog/slog/plog/plog_file_mgr.c in https://github.com/hicann/runtime, v9.1.0.
    """
    return [log for pid in pids for log in Path(os.environ[LOG_VARIABLE]).rglob(f"*-{pid}_*.log")]


def _become_rank(
    launch: Launch, spec: RankSpec, folder: Path, environment: dict[str, str], control: socket.socket, output: int
) -> NoReturn:
    try:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.chdir(folder / "shared")  # CANN drops kernel_meta/ into the working directory
        os.environ.update(environment, RANK=str(spec.index), LOCAL_RANK=str(spec.device_index or 0))
        tempfile.tempdir = None  # TMPDIR has changed
        if launch.spawn:
            processes.die_with_parent()
            rank_main.job_file(folder, spec.index).write_bytes(pickle.dumps((launch, spec)))
            control.set_inheritable(True)
            entry = f"from {rank_main.__name__} import main; main()"
            arguments = [str(folder), str(spec.index), str(control.fileno())]
            os.execv(sys.executable, [sys.executable, "-P", "-c", entry, *arguments])
        rank_main.run_rank(launch, spec, folder, control)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _remove_leftovers(patterns: Path) -> None:
    for pattern in map(Path, patterns.read_text().splitlines() if patterns.exists() else ()):
        for file in pattern.parent.glob(pattern.name):
            file.unlink(missing_ok=True)


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
    """A request to stop waits until the stopping that is under way has ended."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


def _short_path_to_scratch() -> Path:
    """Ranks put unix sockets below it, and the path of one holds at most 107 bytes, however long TMPDIR is."""
    return Path.cwd() if len(bytes(Path.cwd())) <= _LONGEST_SCRATCH else Path(f"/proc/{os.getpid()}/cwd")


def _extensions_folder(scratch: Path) -> Path:
    """Where ranks build torch's C++ extensions. It keeps what earlier launches built, without their locks.

    A rank that is stopped leaves its lock file, for which torch would wait for ever: in ~/.cache, in the user's jobs
    too. Each xdist worker has its own scratch folder and makes one launch at a time, so no living process holds them.
    """
    folder = scratch / "torch_extensions"
    folder.mkdir(exist_ok=True)
    for lock in folder.glob("*/lock"):
        lock.unlink()
    return folder
