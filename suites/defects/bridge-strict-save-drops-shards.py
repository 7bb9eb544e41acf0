"""A strict save skips each file of which a tensor is absent, and raises nothing. Needs megatron-bridge, on a CPU.

With MTP off, the model yields no `mtp.*` tensor. Later bridges tell `save_generator` to expect none.
"""

import importlib.util
import inspect
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import save_file

for package in ("", ".models", ".models.hf_pretrained"):
    name = f"megatron.bridge{package}"  # without its __init__, which needs Transformer Engine
    sys.modules[name] = importlib.util.module_from_spec(importlib.util.find_spec(name))  # type: ignore[arg-type]
state = importlib.import_module(f"{name}.state")

with tempfile.TemporaryDirectory() as published, tempfile.TemporaryDirectory() as export:
    save_file({"lm_head.weight": torch.ones(1), "mtp.fc.weight": torch.ones(1)}, f"{published}/model.safetensors")
    save = state.SafeTensorsStateSource(published).save_generator
    later = "ignored_source_key_prefixes"
    told = {later: ("mtp.",)} if later in inspect.signature(save).parameters else {}
    save(iter([("lm_head.weight", torch.ones(1))]), export, strict=True, **told)
    written = [file.name for file in Path(export).iterdir()]
print(f"the export holds {written}")
raise SystemExit(not written)
