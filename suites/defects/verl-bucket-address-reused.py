"""A bucketed transfer can go to the socket that the last one closed, and then both sides wait for ever. Runs on a CPU.

verl uses one address for every update. `close` only hands a socket to libzmq's reaper thread, and until that thread
has run, the receiver's old socket reconnects every 0.1 to 0.2 s. This script stops the reaper, as a starved host may.
"""

import asyncio
import tempfile
import threading
import time
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
import verl.workers.rollout.utils
import zmq

# The package around this file insists on vLLM, which the file does not use.
path = Path(verl.__file__).parent / "workers/rollout/vllm_rollout/bucketed_weight_transfer.py"
transfer: Any = ModuleType("transfer")
transfer.__file__ = str(path)
exec(path.read_text(), vars(transfer))
transfer.get_torch_device = lambda: SimpleNamespace(synchronize=int, empty_cache=int, ipc_collect=int)  # no device
transfer.is_support_ipc = lambda: False
trainer, rollout = zmq.Context(), zmq.Context()  # as in two processes


def start_sender(address: str) -> threading.Thread:
    sender = transfer.BucketedWeightSender(address, 1, use_shm=True)
    sender.zmq_context = trainer
    thread = threading.Thread(target=asyncio.run, args=[sender.async_send_weights([("w", torch.ones(2))])], daemon=True)
    thread.start()
    return thread


def arrives(address: str, sender: threading.Thread) -> bool:
    receiver = transfer.BucketedWeightReceiver(address, torch.device("cpu", 0), use_shm=True)
    receiver.zmq_context = rollout
    threading.Thread(target=receiver.receive_weights, args=[lambda *_: None], daemon=True).start()
    sender.join(10)
    return not sender.is_alive()


def second_update_arrives(first: str, second: str) -> bool:
    with rollout.socket(zmq.PAIR) as watched:  # the reaper blocks until this event has a reader
        watched.monitor(f"inproc://{first}", zmq.EVENT_MONITOR_STOPPED)
    assert arrives(first, start_sender(first))
    sender = start_sender(second)
    time.sleep(0.5)
    with rollout.socket(zmq.PAIR) as reader:
        reader.connect(f"inproc://{first}")
        reader.recv_multipart()
    return arrives(second, sender)


with tempfile.TemporaryDirectory() as folder:
    apart = second_update_arrives(f"ipc://{folder}/1", f"ipc://{folder}/2")
    reused = second_update_arrives(f"ipc://{folder}/3", f"ipc://{folder}/3")
print(f"at a new address the second update {'arrives' if apart else 'hangs'}")
print(f"at the same address it {'arrives' if reused else 'still hangs 10 s after the reaper has gone on'}")
raise SystemExit(not reused)
