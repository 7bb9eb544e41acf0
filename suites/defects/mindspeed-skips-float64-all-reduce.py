"""MindSpeed's wrapper of all_reduce leaves a float64 tensor unreduced. Needs MindSpeed 0.16's source; no accelerator.

torchrun --standalone --local-addr=127.0.0.1 --nproc-per-node=2 mindspeed-skips-float64-all-reduce.py
"""

import torch
import torch.distributed as dist
from mindspeed.core.megatron_basic.requirements_basic import torch_all_reduce_double_dtype_bypass_wrapper

dist.init_process_group("gloo")
total = torch.ones(1, dtype=torch.float64)
torch_all_reduce_double_dtype_bypass_wrapper(dist.all_reduce)(total)
print(f"the sum of 1 from each of {dist.get_world_size()} ranks is {total.item()}")
raise SystemExit(total.item() != dist.get_world_size())
