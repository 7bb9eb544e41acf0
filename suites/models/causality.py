"""Whether plain transformers lets a token see a later one. It runs where the reference does."""

import torch

from ascend_hil.checks import Rank
from ascend_hil.models.toy import Toy
from ascend_hil.models.toy_maker import auto_class

_LENGTH, _KEPT = 70, 12  # tokens. The first crosses the delta rule's chunk, and the second lies inside a toy's window


@torch.no_grad()
def effect_of_later_tokens(rank: Rank, toy: Toy, attention: str, with_mask: bool = False) -> float:
    """The most by which other later tokens change the log-probs before them."""
    how = {"attn_implementation": attention, "experts_implementation": "eager", "dtype": torch.float32}
    model = auto_class(toy.config).from_pretrained(toy.folder(rank.folder), **how)
    rows = torch.randint(3, 250, (2, _LENGTH), generator=torch.Generator().manual_seed(0))
    rows[1, :_KEPT] = rows[0, :_KEPT]
    mask = torch.full((1, 1, _LENGTH, _LENGTH), -torch.inf).triu(1) if with_mask else None
    outputs = (model(input_ids=row[None], attention_mask=mask, use_cache=False) for row in rows)
    first, second = (output.logits[0, :_KEPT].log_softmax(-1) for output in outputs)
    return float((first - second).abs().max())
