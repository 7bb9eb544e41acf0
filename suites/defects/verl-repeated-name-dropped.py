"""verl's bucketed transfer drops the first of two weights that have one name. Runs on a CPU."""

import asyncio
import tempfile
import threading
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

sent = [("w", torch.ones(2)), ("w", torch.zeros(2))]
received: list[Any] = []
with tempfile.TemporaryDirectory() as folder:
    sender = transfer.BucketedWeightSender(f"ipc://{folder}/socket", 1, use_shm=True)
    thread = threading.Thread(target=asyncio.run, args=[sender.async_send_weights(sent)])
    thread.start()
    receiver = transfer.BucketedWeightReceiver(f"ipc://{folder}/socket", torch.device("cpu", 0), use_shm=True)
    receiver.receive_weights(lambda weights, *_: received.extend(weights))
    thread.join()
print(f"sent {sent}\nreceived {received}")
raise SystemExit(len(received) != len(sent))
