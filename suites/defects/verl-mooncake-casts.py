"""verl's Mooncake engine casts integers and fp32 weights to bf16. Runs on a CPU, with no Mooncake or vLLM."""

import asyncio
import importlib
import sys
from types import SimpleNamespace
from typing import Any

import torch

importlib.import_module("verl.checkpoint_engine")
unused: Any = SimpleNamespace(TransferEngine=None, StatelessProcessGroup=None)
sys.modules.update({"mooncake.engine": unused, "vllm.distributed.utils": unused})
module: Any = importlib.import_module("verl.checkpoint_engine.mooncake_checkpoint_engine")
module.get_torch_device = lambda: SimpleNamespace(synchronize=int)

announced: dict[str, Any] = {}
sender = SimpleNamespace(
    rank=0,
    rollout_dtype=torch.bfloat16,  # the default
    bucket_size=64,
    buf=torch.zeros(128, dtype=torch.uint8),
    magic_recv=torch.zeros(8, dtype=torch.uint8),
    store=SimpleNamespace(send_obj=lambda info, _: announced.update(info["bucket_meta"])),
    wait_for_complete=lambda _: asyncio.sleep(0),
)
expert_ids = torch.tensor([255, 257, 259])
asyncio.run(module.MooncakeCheckpointEngine.send_weights(sender, [("expert_ids", expert_ids)]))
in_bucket = sender.buf.view(announced["expert_ids"]["dtype"])[:3]
print(f"sent {expert_ids}; the bucket holds {in_bucket}")
raise SystemExit(in_bucket.tolist() != expert_ids.tolist())
