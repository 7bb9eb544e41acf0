"""Converts a published checkpoint's tensors to the names and layout that they have in a loaded transformers model."""

import torch
import transformers

from ascend_hil.models.info import Config
from ascend_hil.models.toy_maker import auto_class, parsed


def as_loaded(config: Config, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Uses transformers' own loader. Adapters, a critic's head and tensors that it does not use stay as they are."""
    settings = parsed(config)
    kind = auto_class(config)._model_mapping[type(settings)]
    with torch.device("meta"):
        own = kind(settings).state_dict()
    others = {
        name: it for name, it in tensors.items() if ".lora_" in name or (name == "lm_head.weight" and len(it) == 1)
    }
    stored = {name: each for name, each in tensors.items() if name not in others}
    if all(name in own and own[name].shape == each.shape for name, each in stored.items()):
        return tensors
    transformers.logging.set_verbosity_error()
    model, report = kind.from_pretrained(
        None, config=settings, state_dict=dict(stored), dtype=torch.float32, output_loading_info=True
    )
    loaded = dict(model.named_parameters()) | {name: it for name, it in model.named_buffers() if name in own}
    unused = {name: stored.get(name, torch.empty(0)) for name in report["unexpected_keys"]}
    return {name: it.detach() for name, it in loaded.items() if name not in report["missing_keys"]} | unused | others
