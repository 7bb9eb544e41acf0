"""verl 0.9.1 with transformers 5: Qwen2.5-VL stops at the first micro-batch that has no image.

`_get_input_embeds` in verl/models/transformers/qwen2_vl.py runs the vision tower on a dummy image. Its other two calls
unpack the tower's output, which transformers 5 wraps in an object. This one takes the mean of that object.

Needs only verl, transformers and a CPU. Exits 1 while the defect is there.
"""

import torch
from transformers import Qwen2_5_VLConfig, Qwen2_5_VLModel
from verl.models.transformers.qwen2_vl import _get_input_embeds

text = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "bos_token_id": 1, "eos_token_id": 2}
vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 32}
model = Qwen2_5_VLModel(Qwen2_5_VLConfig(text_config=text | heads, vision_config=vision))
try:
    _get_input_embeds(model, torch.tensor([[3, 4, 5]]))
except AttributeError as error:
    raise SystemExit(f"a batch of text alone raises {error!r}") from None
