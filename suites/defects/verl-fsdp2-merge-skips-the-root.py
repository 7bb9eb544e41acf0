"""With FSDP2, verl merges no adapter that belongs to the root unit. Needs verl and peft, and no accelerator.

In Qwen3.5, that unit holds the patch merger, on which verl's default `all-linear` puts adapters.
"""

import torch
from peft import LoraConfig, inject_adapter_in_model
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from verl.utils.fsdp_utils import fsdp_merge_unmerge

torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
model = torch.nn.Sequential(torch.nn.Sequential(torch.nn.Linear(4, 4)), torch.nn.Linear(4, 4))
inject_adapter_in_model(LoraConfig(r=2, target_modules=r"0\.0|1"), model)
mesh = init_device_mesh("cpu", (1,))
fully_shard(model[0], mesh=mesh)
fully_shard(model, mesh=mesh)
fsdp_merge_unmerge(model, do_merge=True)
print(f"merged in a unit of its own: {model[0][0].merged}; merged in the root unit: {model[1].merged}")
raise SystemExit(not model[1].merged)
