"""Keeps a stream busy, so that on hardware a missing wait gives a wrong result. Only ranks import this."""

import time

import torch

_SECONDS = 0.002  # far longer than the host takes to launch a small kernel
_SIDES = (128, 256, 512, 1024, 2048, 4096, 8192)


class Load:
    def __init__(self) -> None:
        """Finds the smallest matrix product that keeps this device busy for long enough."""
        for side in _SIDES:
            self._factor, self._product = torch.ones(2, side, side, device="npu")
            self.add()  # the first call may compile
            torch.npu.synchronize()
            started = time.perf_counter()
            self.add()
            torch.npu.synchronize()
            if time.perf_counter() - started > _SECONDS:
                break

    def add(self) -> None:
        """What is launched next on the current stream starts late. It allocates nothing, and the host does not wait."""
        torch.mm(self._factor, self._factor, out=self._product)
