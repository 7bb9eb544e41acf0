"""The compiled device and its life: the runtime entered, the device started, or the device lost in a fork."""

import ctypes
import mmap
import os
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.util import register_after_fork

import torch

from . import _C, _build, _node, _questions

MIB = 1 << 20
FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz, torch.float8_e8m0fnu)
FORK_ERROR = (
    "Cannot re-initialize NPU in forked subprocess. "
    "To use NPU with multiprocessing, you must use the 'spawn' start method"
)


@dataclass(frozen=True)
class Memory:
    total: int
    taken_by_others: int


@dataclass(frozen=True)
class Entered:
    """What the first call of CANN's runtime fixes, for this process and its forks. It opens no device.

    Source: Runtime::GetVisibleDevices and RuntimeKeeper::BootRuntime in https://github.com/hicann/runtime, v9.1.0.
    """

    mask: str | None
    visible: list[int]
    library: mmap.mmap  # shows in /proc/self/maps, as the one that CANN then loads


@dataclass(frozen=True)
class Started:
    """What initialisation fixes for the rest of the process."""

    node: _node.SimulatedNode
    visible: list[int]


entered: Entered | None = None
started: Started | None = None
in_bad_fork = False
_on_start: list[Callable[[], None]] = []
_lock = threading.RLock()
_library = ctypes.PyDLL(str(_build.library()))


def node() -> _node.SimulatedNode:
    return started.node if started else _node.read()


def release() -> bool:
    """Let this process's forks start devices of their own, and say whether it has learnt which chip it is on."""
    global entered
    entered = None
    stop()
    return _questions.chip_was_asked


def enter() -> Entered:
    global entered
    with _lock:
        if entered is None:
            mask = _node.compiled_code_mask()
            with tempfile.NamedTemporaryFile(suffix="-libruntime_v100.so") as file:
                file.truncate(1)
                entered = Entered(mask, _node.visible_devices(mask), mmap.mmap(file.fileno(), 1))
        return entered


def device_count() -> int:
    """Until a device starts, torch_npu asks the driver and applies the mask itself."""
    return len(started.visible if started else _node.visible_devices(os.environ.get(_node.MASK_VARIABLE)))


def open_device(index: int) -> None:
    """CANN's TSD client reads the mask for itself, as the first device opens, and refuses an index beyond it."""
    visible = enter().visible
    beyond = started is None and len(_node.visible_devices(_node.compiled_code_mask())) <= index < len(visible)
    start()
    if beyond or (index < len(visible) and visible[index] in _node.broken_devices()):
        raise RuntimeError(f"Failed to open device npu:{index}, error code is 507033")


def start() -> Started:
    global started
    with _lock:
        if started is None:
            if in_bad_fork:
                raise RuntimeError(FORK_ERROR)
            _C._npu_init()
            started = _describe()
            _start_library(started)
            while _on_start:
                _on_start.pop(0)()
        return started


def when_started(callback: Callable[[], None]) -> None:
    if started:
        callback()
    else:
        _on_start.append(callback)


def memory(index: int) -> Memory:
    state = start()
    return _memory(state.node, state.visible[index])


def limit_memory(index: int, fraction: float) -> None:
    _set_memory(index, memory(index), fraction)


def _memory(described: _node.SimulatedNode, device: int) -> Memory:
    total, used = described.memory[device]
    return Memory(total * MIB, used * MIB)


def _set_memory(index: int, size: Memory, fraction: float) -> None:
    limit = min(int(size.total * fraction), size.total - size.taken_by_others)
    _library.sim_set_memory(index, ctypes.c_int64(size.total), ctypes.c_int64(limit))


def _describe() -> Started:
    described, mask, visible = _node.read(), enter().mask, enter().visible
    if not visible:
        raise RuntimeError(
            f"No NPU is visible ({_node.MASK_VARIABLE}={mask!r}, {len(described.memory_total_mb)} on the node). "
            "The mask takes logical ids, and it must be configured in ascending order."
        )
    return Started(described, visible)


def _start_library(state: Started) -> None:
    """The library notes the memory's size and float8 itself, when a process comes to depend on them."""
    unasked = _node.read_without_asking()
    _questions.note("has_room" if unasked.has_room else "memory")
    for index, device in enumerate(state.visible):
        _set_memory(index, _memory(unasked, device), 1.0)
    for dtype in (() if unasked.has_float8 else FLOAT8) + (() if state.node.has_bfloat16 else (torch.bfloat16,)):
        torch.ops.sim_npu.lack_dtype(dtype)
    _library.sim_start(len(state.visible), os.environ.get("ASCEND_HIL_SIM_DEFER_COPIES") != "0")
    if os.environ.get("ASCEND_HIL_SIM_RACES") != "0":
        log = os.environ.get("ASCEND_HIL_SIM_RACE_LOG", "")
        board = f"{log or os.environ['ASCEND_HIL_SIM_NODE']}.shared"
        _library.sim_watch_races(os.fsencode(board), os.fsencode(log))


def stop() -> bool:
    """Undo `start`, which no real device can, and say whether there was anything to undo."""
    global started
    was_started, started = started is not None, None
    _library.sim_stop()
    return was_started


def _after_fork(_: object) -> None:
    global in_bad_fork
    in_bad_fork |= stop()


# No exception can cross these two callbacks.
@ctypes.CFUNCTYPE(ctypes.c_int)
def _count_for_library() -> int:
    try:
        return device_count()
    except RuntimeError:
        return 0


@ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)
def _start_for_library(buffer: int, size: int) -> None:
    try:
        start()
    except RuntimeError as error:
        message = str(error).encode(errors="replace")[: size - 1] + b"\0"
        ctypes.memmove(buffer, message, len(message))


def install() -> None:
    _library.sim_install(_count_for_library, _start_for_library)
    # multiprocessing's hook, as in torch_npu: a bare os.fork() does not trip it.
    register_after_fork(_after_fork, _after_fork)
