"""The bridge's value-head hook sets `output_layer` on the model chunk. Qwen3.5 has its head in `language_model`.

The old head stays in use, and loading fails on the new one, which has no mapping. Needs megatron-bridge 0.5,
megatron-core and triton, on a CPU.
"""

import importlib.util
import re
import runpy
import sys
from pathlib import Path
from unittest.mock import MagicMock

import torch
from megatron.core import parallel_state

(bridge,) = importlib.util.find_spec("megatron.bridge").submodule_search_locations  # type: ignore[union-attr, misc]
hooks = Path(bridge, "training/utils/train_utils.py")
for name in re.findall(r"from (megatron\.bridge\S*) import", hooks.read_text()):
    sys.modules[name] = MagicMock()  # they need Transformer Engine, and the hook needs none of them
parallel_state.get_pipeline_model_parallel_world_size = lambda: 1
parallel_state.is_pipeline_last_stage = lambda: True

chunk = torch.nn.ModuleDict({"language_model": torch.nn.ModuleDict({"output_layer": torch.nn.Linear(4, 32, False)})})
runpy.run_path(str(hooks))["make_value_model"](4, False)([chunk])
print({name: tuple(weight.shape) for name, weight in chunk.named_parameters()})
raise SystemExit(chunk.language_model.output_layer.weight.shape[0] != 1)
