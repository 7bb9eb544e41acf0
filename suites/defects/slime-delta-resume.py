"""After a resume, slime's first delta sync gives the engines nothing, so they generate from --hf-checkpoint.

Runs on a CPU, with slime importable. It needs neither Megatron nor SGLang.
"""

import importlib
import os
import sys
import tempfile
from types import SimpleNamespace
from typing import Any

import ray
import torch
import torch.distributed as dist
from safetensors.torch import save_file

unused: Any = SimpleNamespace(mpu=None, get_transformer_layer_offset=None)
sys.modules.update({"megatron.core": unused, "megatron.core.transformer.transformer_layer": unused})
delta = importlib.import_module("slime.backends.megatron_utils.update_weight.update_weight_from_disk_delta")
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
importlib.import_module("slime.utils.distributed_utils").init_gloo_group()
ray.get = list

pulled: list[int] = []
with tempfile.TemporaryDirectory() as scratch:
    save_file({"w": torch.zeros(2)}, f"{scratch}/model.safetensors")
    args = SimpleNamespace(
        hf_checkpoint=scratch,
        update_weight_disk_dir=f"{scratch}/shared",
        update_weight_delta_encoding="xor",
        update_weight_delta_checksum="adler32",
        custom_update_weight_post_write_path=None,
    )
    updater = delta.UpdateWeightFromDiskDelta(args, [], None, model_name="", quantization_config=None)
    pull = SimpleNamespace(remote=lambda target_version: pulled.append(target_version))
    updater.rollout_engines = [SimpleNamespace(pull_weights=pull)]
    updater._iter_hf_tensors = lambda: iter([("w", torch.ones(2))])  # the weights that the trainer resumed with
    updater.update_weights()
print(f"the trainer differs from the checkpoint, and the engine was told to pull only version {pulled}")
raise SystemExit(pulled == [0])
