"""A Qwen3.5 built from its config saves tensors under names that it does not hold. Needs transformers 5.4 or 5.5."""

import tempfile

from safetensors import safe_open
from transformers import AutoConfig, AutoModelForImageTextToText

text = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
vision = {"depth": 1, "hidden_size": 16, "num_heads": 2, "out_hidden_size": 16}
model = AutoModelForImageTextToText.from_config(AutoConfig.for_model("qwen3_5", text_config=text, vision_config=vision))
with tempfile.TemporaryDirectory() as folder:
    model.save_pretrained(folder, state_dict=model.state_dict())  # as verl exports
    saved = safe_open(f"{folder}/model.safetensors", "pt").keys()
strangers = sorted(set(saved) - set(model.state_dict()))
print(f"{len(strangers)} of {len(saved)} saved names are not the model's: {strangers[:2]}")
raise SystemExit(bool(strangers))
