"""The reference: plain transformers on the CPU, in a process that can import neither verl, vLLM nor torch_npu."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
import transformers

from ascend_hil.models.info import ModelInfo
from ascend_hil.models.toy_maker import auto_class
from ascend_hil.ranks import Rank
from ascend_hil.rollout import tokenizer
from ascend_hil.rollout.policies import PolicyVersion
from ascend_hil.rollout.prompts import VllmAnswer


@torch.no_grad()
def score(
    rank: Rank, policy: PolicyVersion, answers: Sequence[VllmAnswer], banned: Sequence[int]
) -> dict[str, list[VllmAnswer]]:
    """The same tokens with transformers' own log-probs, in fp32 and in bf16. `banned` tokens have no chance."""
    transformers.logging.disable_progress_bar()
    folder, scored = policy.write_merged(rank.folder / "model"), {}
    config = policy.model.config
    pictures = transformers.AutoImageProcessor.from_pretrained(folder) if ModelInfo.of(config).takes_pictures else None
    for precision, dtype in {"fp32": torch.float32, "bf16": torch.bfloat16}.items():
        model = auto_class(config).from_pretrained(
            folder, dtype=dtype, attn_implementation="eager", experts_implementation="eager"
        )
        scored[precision] = [_scored(model, pictures, answer, banned) for answer in answers]
    return scored


def _scored(model: Any, pictures: Any, answer: VllmAnswer, banned: Sequence[int]) -> VllmAnswer:
    """Every token of the prompt is scored, so that bf16's largest error is taken from many."""
    tokens = torch.tensor([*answer.prompt.tokens, *answer.tokens])
    inputs = {"input_ids": tokens[None]}
    if pictures:
        inputs["mm_token_type_ids"] = (tokens[None] == model.config.image_token_id).int()
    if answer.prompt.has_image:
        inputs |= pictures(images=[answer.prompt.image], return_tensors="pt")
    logits = model(**inputs, use_cache=False).logits[0, :-1].float()
    logits[:, tokenizer.SIZE :] = logits[:, list(banned)] = -torch.inf
    log_probs, count = logits.log_softmax(-1).gather(-1, tokens[1:, None])[:, 0].tolist(), len(answer.tokens)
    return dataclasses.replace(answer, prompt_log_probs=tuple(log_probs[:-count]), log_probs=tuple(log_probs[-count:]))
