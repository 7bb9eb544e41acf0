"""When the sender of verl's bucketed transfer raises, the receiver waits for ever. Runs on a CPU."""

import asyncio
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
import verl

# The package around this file insists on vLLM, which the file does not use.
path = Path(verl.__file__).parent / "workers/rollout/vllm_rollout/bucketed_weight_transfer.py"
transfer: Any = ModuleType("transfer")
transfer.__file__ = str(path)
exec(path.read_text(), vars(transfer))
transfer.get_torch_device = lambda: SimpleNamespace(synchronize=int, empty_cache=int, ipc_collect=int)  # no device
transfer.is_support_ipc = lambda: False


def export() -> Iterator[tuple[str, torch.Tensor]]:
    yield "w", torch.ones(2)
    raise MemoryError("out of memory while gathering the next weight")


with tempfile.TemporaryDirectory() as folder:
    receiver = transfer.BucketedWeightReceiver(f"ipc://{folder}/socket", torch.device("cpu", 0), use_shm=True)
    thread = threading.Thread(target=receiver.receive_weights, args=[lambda *_: None], daemon=True)
    thread.start()
    try:
        asyncio.run(transfer.BucketedWeightSender(f"ipc://{folder}/socket", 1, True).async_send_weights(export()))
    except MemoryError as error:
        print(f"the sender raised {error!r}")
    thread.join(10)
print(f"10 s later the receiver {'still waits' if thread.is_alive() else 'has ended'}")
raise SystemExit(thread.is_alive())
