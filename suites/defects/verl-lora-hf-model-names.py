"""verl's FSDP checkpoint gives a peft model's state to a plain model's `save_pretrained`. Needs transformers and peft.

These are the calls of `FSDPCheckpointManager.save_checkpoint` for `hf_model`, without the sharding.
"""

import tempfile

from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForImageTextToText

text = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
vision = {"depth": 1, "hidden_size": 16, "num_heads": 2, "out_hidden_size": 16}
config = AutoConfig.for_model("qwen3_5", text_config=text, vision_config=vision)
trained = get_peft_model(AutoModelForImageTextToText.from_config(config), LoraConfig(target_modules="all-linear"))
with tempfile.TemporaryDirectory() as folder:
    AutoModelForImageTextToText.from_config(config).save_pretrained(folder, state_dict=trained.state_dict())
    loaded, report = AutoModelForImageTextToText.from_pretrained(folder, output_loading_info=True)
print(f"{len(report['missing_keys'])} of {len(loaded.state_dict())} tensors are drawn anew when the export is loaded")
raise SystemExit(bool(report["missing_keys"]))
