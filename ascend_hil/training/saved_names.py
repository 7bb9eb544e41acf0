"""The names under which `save_pretrained` is known to write Qwen3.5's tensors by mistake."""

import re


def without_nesting(name: str) -> str:
    """transformers 5.4 and 5.5 put the language model and the vision tower below further `language_model` levels."""
    return re.sub(r"^model\.(?:language_model\.)+(language_model|visual)\.", r"model.\1.", name)
