"""The FSDP engine takes its precision from `mixed_precision`, whatever `dtype` says. Needs verl, on a CPU."""

from unittest.mock import MagicMock, patch

import torch
from verl.workers.config import FSDPEngineConfig
from verl.workers.engine.fsdp import transformer_impl

engine = MagicMock(engine_config=FSDPEngineConfig(dtype="float16"), device_mesh=MagicMock(ndim=1))
engine.model_config = MagicMock(lora_rank=0, enable_activation_offload=False)
torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
unneeded = dict.fromkeys(("get_fsdp_wrap_policy", "get_device_id", "fsdp_version"), MagicMock())
with patch.multiple(transformer_impl, FSDP=(wrapper := MagicMock()), **unneeded):
    transformer_impl.FSDPEngine._build_fsdp_module(engine, torch.nn.Linear(1, 1))
found = wrapper.call_args.kwargs["mixed_precision"].param_dtype
print(f"dtype is float16, and FSDP is told to compute in {found}")
raise SystemExit(found != torch.float16)
