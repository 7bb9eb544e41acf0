"""verl's bucketed receiver hands out views of its bucket, which the next bucket overwrites. Runs on a CPU.

A tensor on the host takes the place of the buffer that IPC shares, and a function that of the sender.
"""

from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

import torch
import verl

# The package around this file insists on vLLM, which the file does not use.
path = Path(verl.__file__).parent / "workers/rollout/vllm_rollout/bucketed_weight_transfer.py"
transfer: Any = ModuleType("transfer")
transfer.__file__ = str(path)
exec(path.read_text(), vars(transfer))
transfer.get_torch_device = lambda: SimpleNamespace(synchronize=int)  # no device

sent = {"first": 1.0, "second": 2.0}
waiting, bucket = list(sent), torch.zeros(1)


def fill_the_bucket() -> dict[str, Any]:
    name = waiting.pop(0)
    bucket.fill_(sent[name])
    meta = {"shape": bucket.shape, "dtype": bucket.dtype, "offset": 0, "handle": None}
    return {"bucket_meta": {name: meta}, "is_last": not waiting}


kept: dict[str, torch.Tensor] = {}
receiver = MagicMock(buffer=bucket.view(torch.uint8), device=bucket.device, use_shm=False)
receiver.socket.recv_pyobj = fill_the_bucket
transfer.BucketedWeightReceiver.receive_weights(receiver, lambda weights, *_: kept.update(weights))
held = {name: weight.item() for name, weight in kept.items()}
print(f"sent {sent}; a loader that keeps its tensors holds {held}")
raise SystemExit(held != sent)
