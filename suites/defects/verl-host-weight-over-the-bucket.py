"""A weight on the host that is larger than the bucket is sent as if it were on the device. Runs on a CPU.

With LoRA as adapters, FSDP's first sync moves every base weight to the host (collect_lora_params).
"""

import runpy
from pathlib import Path
from types import SimpleNamespace

import torch
import verl

# The package around this file insists on vLLM, which the file does not use.
transfer = runpy.run_path(str(Path(verl.__file__).parent / "workers/rollout/vllm_rollout/bucketed_weight_transfer.py"))
sent: list[dict] = []
sender = SimpleNamespace(socket=SimpleNamespace(send_pyobj=sent.append, recv=int))
transfer["BucketedWeightSender"]._direct_send_large_weight(sender, "embed_tokens.weight", torch.ones(4))
print(transfer["rebuild_ipc"](sent[0]["bucket_meta"]["embed_tokens.weight"]["handle"], 0))  # as the receiver does
