"""save_pretrained splits Qwen3.5's experts, which published checkpoints stack. Needs transformers; no accelerator."""

import tempfile

from safetensors import safe_open
from transformers import AutoConfig, AutoModelForImageTextToText

text = {"vocab_size": 32, "hidden_size": 16, "num_hidden_layers": 1, "num_experts": 2, "num_experts_per_tok": 1}
vision = {"depth": 1, "hidden_size": 16, "num_heads": 2, "out_hidden_size": 16}
config = AutoConfig.for_model("qwen3_5_moe", text_config=text, vision_config=vision)
model = AutoModelForImageTextToText.from_config(config)
with tempfile.TemporaryDirectory() as folder:
    model.save_pretrained(folder, state_dict=model.state_dict())  # as verl exports
    names = safe_open(f"{folder}/model.safetensors", "pt").keys()
saved, held = (sorted(name for name in each if ".experts." in name) for each in (names, model.state_dict()))
print(f"the model holds {held}\nthe file holds {saved}")
raise SystemExit(saved != held)
