"""The sampler's filter."""

import torch
from torch import Tensor

from .limits import FLOATS, fused, listed, require, require_tensor


@fused(models="p k")
@torch.no_grad()
def npu_top_k_top_p(logits: Tensor, p: Tensor | None = None, k: Tensor | None = None) -> Tensor:
    require_tensor("logits", logits, FLOATS, 2)
    require(p is not None or k is not None, "p and k must not both be None")
    rising, order = logits.float().sort(dim=-1, stable=True)
    if k is not None:
        require_tensor("k", k, (torch.int32,), 1)
        require(all(1 <= each <= min(1024, logits.shape[1]) for each in listed(k)), "k must be from 1 to 1024")
        rising = rising.masked_fill(rising < rising.gather(-1, logits.shape[1] - k.long()[:, None]), -torch.inf)
    if p is not None:
        require_tensor("p", p, (logits.dtype,), 1)
        unlikely = rising.softmax(-1).cumsum(-1) <= 1 - p.float()[:, None]
        unlikely[:, -1] = False
        rising = rising.masked_fill(unlikely, -torch.inf)
    return torch.empty_like(rising).scatter(-1, order, rising).to(logits.dtype)
