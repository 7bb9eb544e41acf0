"""Loads a saved model as its user would. Like the reference, this can import neither verl nor torch_npu."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from ascend_hil.models.toy_maker import auto_class
from ascend_hil.ranks import Rank
from ascend_hil.training.batches import batch
from ascend_hil.training.exports import Snapshot
from ascend_hil.training.reference_model import stored_buffers
from ascend_hil.training.spec import Lora, TrainingSpec
from ascend_hil.training.trace import LOG_PROBS, StepTrace, Trace, digests, plain_name


def load(rank: Rank, spec: TrainingSpec, folder: Path) -> Snapshot:
    if not any(folder.glob("*.safetensors")):
        return Snapshot(Trace(), {}, missing=sorted(spec.model.shapes))
    eager = {"attn_implementation": "eager", "experts_implementation": "eager"}
    model, report = auto_class(spec.model.config).from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, **eager
    )
    if (adapters := folder / "lora_adapter").is_dir():
        from peft import PeftModel

        PeftModel.from_pretrained(model, adapters)  # in place
    elif spec.lora and report["missing_keys"]:
        _load_under_pefts_names(model, spec.lora, folder)
    log_probs = {}
    for index, sample in enumerate(batch(spec, 0)):
        tokens = torch.from_numpy(sample.tokens)
        with torch.no_grad():
            logits = model(input_ids=tokens[None], use_cache=False).logits[0, :-1]
        log_probs[index] = logits.log_softmax(-1).gather(-1, tokens[1:, None])[:, 0].numpy()
    weights = digests((plain_name(name), weight) for name, weight in model.named_parameters())
    weights |= digests(stored_buffers(model).items())
    trace = Trace(weights, {0: StepTrace({LOG_PROBS: log_probs})})
    missing, unused = (sorted(report[kind]) for kind in ("missing_keys", "unexpected_keys"))
    return Snapshot(trace, model.generation_config.to_dict(), missing, unused)


def _load_under_pefts_names(model: Any, lora: Lora, folder: Path) -> None:
    """In place. Wrong names are a known defect, and the rest of the saved model must still be compared."""
    from peft import LoraConfig, get_peft_model

    saved = {name: tensor for file in folder.glob("*.safetensors") for name, tensor in load_file(file).items()}
    if adapted := [plain_name(name).partition(".lora_A.")[0] for name in saved if ".lora_A." in name]:
        wrapped = get_peft_model(model, LoraConfig(r=lora.rank, lora_alpha=lora.alpha, target_modules=adapted))
        wrapped.load_state_dict(saved, strict=False)
