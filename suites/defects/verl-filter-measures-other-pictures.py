"""The length filter resizes a picture for patches of 14 pixels, whatever the model's. Needs verl, on a CPU."""

from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import verl.trainer.config
from omegaconf import OmegaConf
from qwen_vl_utils import smart_resize
from verl.utils.dataset.rl_dataset import RLHFDataset

defaults = OmegaConf.load(Path(verl.trainer.config.__file__).parent / "data/legacy_data.yaml")
defaults.tool_config_path = defaults.function_tool_path = None
processor = SimpleNamespace(image_processor=SimpleNamespace(patch_size=16))  # as Qwen3.5's
with patch.object(RLHFDataset, "_download"), patch.object(RLHFDataset, "_read_files_and_tokenize"):
    patch_size = RLHFDataset([], None, defaults, processor).image_patch_size
for side in (300, 340):
    measured, real = (smart_resize(*smart_resize(side, side, 2 * it), 32)[0] // 32 for it in (patch_size, 16))
    print(f"a picture of {side} x {side} pixels: the filter counts {measured**2} tokens, and the rollout {real**2}")
raise SystemExit(patch_size != 16)
