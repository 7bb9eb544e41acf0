"""The life of one rank, forked or spawned."""

import faulthandler
import os
import pickle
import signal
import socket
import sys
from pathlib import Path

from ascend_hil.ranks import processes
from ascend_hil.ranks.failures import Raised
from ascend_hil.ranks.no_device import renew_thread_pool, runtime_follows_the_mask
from ascend_hil.ranks.program import Rank
from ascend_hil.ranks.server import importing_for_forks
from ascend_hil.ranks.wire import Launch, RankResult, RankSpec

READY = b"r"
ANSWERED = b"a"


def job_file(folder: Path, index: int) -> Path:
    return folder / f"job-{index}"


def result_file(folder: Path, index: int) -> Path:
    return folder / f"result-{index}"


def stack_file(folder: Path, index: int) -> Path:
    return folder / f"stack-{index}"


def run_rank(launch: Launch, spec: RankSpec, folder: Path, supervisor: socket.socket) -> None:
    processes.die_with_parent()
    stacks = stack_file(folder, spec.index).open("w")
    faulthandler.enable(stacks)
    faulthandler.register(signal.SIGUSR2, stacks)
    result = _run(launch, spec, folder, supervisor)
    sys.stdout.flush()
    sys.stderr.flush()
    result_file(folder, spec.index).write_bytes(pickle.dumps(result))
    supervisor.send(ANSWERED)
    # Stay until all have answered: an early exit breaks the peers' connections and hides the first error.
    supervisor.recv(1)


def _run(launch: Launch, spec: RankSpec, folder: Path, supervisor: socket.socket) -> RankResult:
    imports_now = launch.spawn or not launch.imports.loaded
    try:
        if launch.verifies_mask:  # a fork on a node that was found
            renew_thread_pool()
            if not runtime_follows_the_mask():
                return RankResult(spec.index, ignores_mask=True)
        # Some imports, such as MindSpeed's, initialise the current device, which would be device 0 in every rank.
        if imports_now and spec.device_index:
            launch.imports.hide()
            _use_device(spec.device_index)
    except Exception as error:
        return RankResult(spec.index, raised=Raised.of(error))
    try:
        if imports_now:
            with importing_for_forks():  # its frozen objects also spare the collection that verl makes at each update
                launch.imports.load()
    except Exception as error:
        return RankResult(spec.index, raised=Raised.of(error), failed_import=True)
    return _call(launch, spec, folder, supervisor)


def _call(launch: Launch, spec: RankSpec, folder: Path, supervisor: socket.socket) -> RankResult:
    try:
        program, args = pickle.loads(spec.call)
        if spec.device_index is not None:
            _use_device(spec.device_index)
        supervisor.send(READY)
        may_fork = not (launch.spawn or launch.verifies_mask)  # either may have entered the runtime
        rank = Rank(spec.index, launch.count, spec.device_index, folder / "shared", launch.seconds, may_fork)
        value = program(rank, *args)
        return RankResult(spec.index, value=pickle.dumps(value))
    except BaseException as error:
        return RankResult(spec.index, raised=Raised.of(error))


def _use_device(index: int) -> None:
    import torch
    import torch_npu  # noqa: F401  (older releases do not load with torch)

    torch.npu.set_device(index)


def main() -> None:
    """The entry point of a spawned rank."""
    folder, index, descriptor = sys.argv[1:]
    del sys.argv[1:]  # MindSpeed parses the command line when it is imported
    os.set_inheritable(int(descriptor), False)
    launch, spec = pickle.loads(job_file(Path(folder), int(index)).read_bytes())
    run_rank(launch, spec, Path(folder), socket.socket(fileno=int(descriptor)))
