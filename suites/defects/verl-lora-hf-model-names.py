"""With LoRA, verl's FSDP checkpoint saves `hf_model` under peft's names. Needs verl and peft, on a CPU."""

import tempfile
from pathlib import Path
from unittest.mock import patch

import torch.distributed as dist
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM
from verl.utils.checkpoint import fsdp_checkpoint_manager

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
sizes = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
config = AutoConfig.for_model("qwen3", architectures=["Qwen3ForCausalLM"], **sizes)
trained = get_peft_model(AutoModelForCausalLM.from_config(config), LoraConfig(target_modules="all-linear"))
manager = fsdp_checkpoint_manager.FSDPCheckpointManager(trained, checkpoint_config={"save_contents": ["hf_model"]})
with (
    tempfile.TemporaryDirectory() as folder,
    patch.object(fsdp_checkpoint_manager, "get_fsdp_full_state_dict", lambda model, **_: model.state_dict()),
):
    manager.save_checkpoint(folder)
    loaded, report = AutoModelForCausalLM.from_pretrained(Path(folder, "huggingface"), output_loading_info=True)
print(f"{len(report['missing_keys'])} of {len(loaded.state_dict())} tensors are drawn anew when the export is loaded")
raise SystemExit(bool(report["missing_keys"]))
