"""verl's activation offloading raises in the second micro-batch if its first layer gets no gradient.

It counts layers up in the forward pass, and down in the backward pass. With LoRA, Qwen3.5's vision tower is frozen, so
the backward pass never reaches it and the count never returns to 0. Needs only verl and a CPU.
"""

import torch
from verl.utils import activation_offload

activation_offload.get_torch_device = lambda: torch.cpu


def two_micro_batches(first_layer_trains: bool) -> None:
    _, end_of_layer = activation_offload.get_activation_offload_context(2, 3, lambda tensor: False)
    weights = [torch.ones(4, requires_grad=trains) for trains in (first_layer_trains, True, True)]
    for _ in range(2):
        hidden = torch.ones(4)
        for weight in weights:
            hidden = end_of_layer(hidden * weight)
        hidden.sum().backward()


two_micro_batches(first_layer_trains=True)
try:
    two_micro_batches(first_layer_trains=False)
except KeyError as error:
    raise SystemExit(f"with a frozen first layer, offloading raises {error!r}") from None
