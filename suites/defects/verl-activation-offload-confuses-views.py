"""verl's activation offloading keeps one copy for all saved tensors that start at one address, whatever their shapes.

A layer that saves a tensor and a slice of it then raises in the backward pass. Needs only verl and a CPU.
"""

import torch
from verl.utils import activation_offload

activation_offload.get_torch_device = lambda: torch.cpu
activation_offload.SynchronizedGroupOffloadHandler.offload = lambda tensor: (tensor.device, tensor.detach().clone())

offloading, end_of_layer = activation_offload.get_activation_offload_context(1, 2)
hidden = torch.ones(4, requires_grad=True)
for _ in range(2):
    with offloading:
        hidden = hidden.sin() + hidden[:2].sin().sum()
    hidden = end_of_layer(hidden)
try:
    hidden.sum().backward()
except RuntimeError as error:
    raise SystemExit(f"the backward pass raises {error!r}") from None
