"""Loads a saved model as its user would. Like the reference, this can import neither verl nor torch_npu."""

from pathlib import Path

import torch
from safetensors.torch import load_file

from ascend_hil.models.toy_maker import auto_class
from ascend_hil.ranks import Rank
from ascend_hil.training.batches import batch
from ascend_hil.training.exports import Snapshot
from ascend_hil.training.reference_model import stored_buffers
from ascend_hil.training.spec import TrainingSpec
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
    in_files = (each for file in folder.glob("*.safetensors") for each in load_file(file).items())
    stored = digests((plain_name(name), tensor) for name, tensor in in_files if name in unused)
    return Snapshot(trace, model.generation_config.to_dict(), missing, unused, stored)
