"""The two ends of any path: a payload as a trainer holds it, and a model that loads what arrives."""

from collections.abc import Iterable

import torch

from suites.transfer.payloads import Layout, Payload

Named = tuple[str, torch.Tensor]


def trainer_weights(payload: Payload, round: int, device: str = "npu") -> list[Named]:
    """A list, not a generator: device work between two yields would hide a missing synchronize."""
    held: list[Named] = []
    for weight, (name, source) in zip(payload.weights, payload.expected(round), strict=True):
        tied = weight.tied_to and dict(held)[weight.tied_to]
        held.append((name, tied if weight.tied_to else _laid_out(source.tensor(device), weight.layout)))
    return held


def _laid_out(tensor: torch.Tensor, layout: Layout) -> torch.Tensor:
    match layout:
        case "transposed":
            return tensor.view(torch.int16).t().contiguous().t().view(tensor.dtype)
        case "every-other":
            return _within(tensor, (*tensor.shape, 2), (..., 0))
        case "offset":
            return _within(tensor, (3, *tensor.shape), (1,))
        case "parameter":
            return torch.nn.Parameter(tensor)
        case "host":
            return tensor.cpu()
    return tensor


def _within(tensor: torch.Tensor, shape: tuple[int, ...], index: tuple[object, ...]) -> torch.Tensor:
    view = torch.zeros(shape, dtype=torch.int16, device=tensor.device)[index]
    return view.copy_(tensor.view(torch.int16)).view(tensor.dtype)


class ReceivingModel:
    """Loads as an inference engine may: into its own memory, without waiting for the copy."""

    def __init__(self, device: str = "npu") -> None:
        self.device = device
        self.state: list[Named] = []

    def load(self, weights: Iterable[Named]) -> None:
        for name, tensor in weights:
            own = torch.empty(tensor.shape, dtype=tensor.dtype, device=self.device)
            self.state.append((name, own.copy_(tensor.detach(), non_blocking=tensor.device == own.device)))
