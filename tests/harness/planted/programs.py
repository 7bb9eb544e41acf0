"""Rank programs that misbehave. Each notes its process id, so that a test can see it gone."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from multiprocessing import shared_memory
from pathlib import Path

import torch
from torch import distributed as dist

from ascend_hil.ranks.rank_main import result_file

_CANN_LOGS = os.environ.get("ASCEND_PROCESS_LOG_PATH")


def note(name, text=""):
    Path(os.environ["PLANTED_NOTES"], name).write_text(text)


def describe(rank):
    names = ("ASCEND_RT_VISIBLE_DEVICES", "HCCL_HOST_SOCKET_PORT_RANGE", "RANK", "WORLD_SIZE")
    return {"device": str(torch.ones(1, device="npu").device), **{name: os.environ[name] for name in names}}


def hold(rank, seconds):
    time.sleep(seconds)


def meet(rank, folder):
    Path(folder, str(os.getpid())).touch()
    while len(list(Path(folder).iterdir())) < 2:
        time.sleep(0.01)


def raise_second_first(rank):
    if rank.index == 1:
        print("rank 1 was here")
        raise ValueError("the first error")
    while not result_file(rank.folder.parent, 1).exists():
        time.sleep(0.002)
    raise ValueError("a later error")


def segfault(rank):
    if rank.index == 0:
        time.sleep(600)
    ctypes.string_at(0)


def hang_here(rank):
    """Leaves all that a real hang could: a daemon that left its parent, shared memory, and a deaf ear for SIGTERM."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    segment = shared_memory.SharedMemory(create=True, size=4096)
    subprocess.run(["sh", "-c", "trap '' TERM; setsid sleep 600 &"], check=True)
    note(f"segment-{os.getpid()}", segment.name)
    while True:
        time.sleep(1)


def flood(rank):
    print("the first line")
    for _ in range(300):
        sys.stdout.write("x" * 1_000_000)
    print("\nthe last line")


def log_to_cann_and_fail(rank):
    """CANN keeps the folder that it found as it loaded. On a node that the harness simulates, no server has one."""
    folder = Path(_CANN_LOGS or os.environ["ASCEND_PROCESS_LOG_PATH"], "debug", "plog")
    folder.mkdir(parents=True, exist_ok=True)
    if _CANN_LOGS not in (None, os.environ["ASCEND_PROCESS_LOG_PATH"]):  # the server's, which all launches share
        (folder / "plog-1_20260101.log").write_text("[ERROR] RUNTIME(1,python):2026-01-01 of another launch\n")
    log = folder / f"plog-{os.getpid()}_20260101.log"
    log.write_text("[INFO] RUNTIME(1,python):2026-01-01 fine\n[ERROR] RUNTIME(1,python):2026-01-01 aicore timeout\n")
    raise RuntimeError("ACL stream synchronize failed")


def break_the_device(rank):
    Path(os.environ["PLANTED_NOTES"], "alarm").touch()
    raise RuntimeError("the chip is gone")


def return_a_tensor(rank):
    return torch.ones(1)


def variables(rank, names):
    return {name: os.environ.get(name) for name in names}


def build_extension(rank, then):
    """Takes the lock as torch.utils.cpp_extension does, and says what an earlier build left."""
    folder = Path(os.environ.get("TORCH_EXTENSIONS_DIR") or Path(os.environ["PLANTED_NOTES"], "home"), "kernel")
    folder.mkdir(parents=True, exist_ok=True)
    left = sorted(path.name for path in folder.iterdir())
    (folder / "lock").touch()
    (folder / "kernel.o").touch()
    if then == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    return left


def add_up(rank):
    dist.init_process_group("hccl", os.environ["DIST_INIT_METHOD"], rank=rank.index, world_size=rank.count)
    total = torch.tensor([rank.index + 1.0], device="npu")
    dist.all_reduce(total)
    return total.item()


def opened_and_leased(rank):
    """The simulated device's own account of the device that this rank computes on, and the launch's."""
    from torch_npu import _runtime

    return _runtime.enter().visible[rank.device_index], os.environ["ASCEND_RT_VISIBLE_DEVICES"]


def log_races(rank, files):
    access = "write by aten::add_ on stream 1\n    torch/utils.py:3 in inner\n    {}:7 in step\n"
    reports = (f"race: no wait\n  earlier {access.format(file)}  later {access.format(file)}\n" for file in files)
    Path(os.environ["ASCEND_HIL_SIM_RACE_LOG"]).write_text("".join(reports))
