"""A Mooncake receiver resets a flag on its device, and gives the flag's address to the next rank without a synchronize.

That rank writes there outside every stream. If the reset runs late, it erases the acknowledgement and the update hangs.
This shows the order of the calls. It runs on a CPU, with no Mooncake or vLLM.
"""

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
MAGIC = torch.tensor([0xAB, 0xDC, 0xEF, 0x88], dtype=torch.uint8)
calls: list[str] = []
module.get_torch_device = lambda: SimpleNamespace(synchronize=lambda: calls.append("synchronize"))


class Relay(module.MooncakeCheckpointEngine):
    def __init__(self) -> None:
        buckets = iter({"ptr": 0, "len": 0, "bucket_meta": {}, "is_last": index == 2} for index in range(3))
        self.rank, self.world_size, self.device, self.bucket_size = 1, 3, "cpu", 8
        self.buf, self.magic_buf, self.magic_recv = (torch.zeros(size, dtype=torch.uint8) for size in (16, 4, 8))
        self.buffer_info = {"session_id": ""}
        self.engine = SimpleNamespace(transfer_sync_read=lambda *_: 0, transfer_sync_write=lambda *_: 0)
        self.store = SimpleNamespace(recv_obj=lambda _: next(buckets), send_obj=lambda *_: calls.append("pass on"))

    async def wait_for_complete(self, flag: torch.Tensor) -> None:
        flag.copy_(MAGIC)
        calls.append("reset")
        await super().wait_for_complete(flag)


async def relay() -> None:
    async for _ in Relay().receive_weights():
        pass


asyncio.run(relay())
print(f"the relay's calls: {calls}")
raise SystemExit(calls[calls.index("reset") + 1] == "pass on")
