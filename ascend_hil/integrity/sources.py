"""The bytes of a tensor in row-major order, and their digests. They are read in blocks, so memory stays bounded."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xxhash

from ascend_hil.errors import HilError

BLOCK_BYTES = 4 << 20
_WORD = 8
_FLOATS = ("bfloat16", "float16", "float32", "float64")
_ITEM_BYTES = {
    **dict.fromkeys(("uint8", "int8", "float8_e4m3fn", "float8_e5m2"), 1),
    **dict.fromkeys(("bfloat16", "float16", "int16"), 2),
    **dict.fromkeys(("float32", "int32"), 4),
    **dict.fromkeys(("float64", "int64"), 8),
}
Weights = Mapping[str, Any] | Iterable[tuple[str, Any]]


class Source(ABC):
    """A tensor, or a rule that generates one. `dtype` is torch's name without the prefix, as in `bfloat16`."""

    dtype: str
    shape: tuple[int, ...]

    @property
    def item_bytes(self) -> int:
        if self.dtype not in _ITEM_BYTES:
            raise HilError(f"cannot generate {self.dtype!r} values", f"Use one of {', '.join(_ITEM_BYTES)}.")
        return _ITEM_BYTES[self.dtype]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.item_bytes

    @abstractmethod
    def read(self, start: int, stop: int) -> np.ndarray:
        """These bytes as uint8. Both ends are within the tensor, and on the boundary of an element."""

    def spans(self) -> Iterator[tuple[int, int]]:
        size = self.nbytes
        return ((start, min(start + BLOCK_BYTES, size)) for start in range(0, size, BLOCK_BYTES))

    def tensor(self, device: Any = "cpu") -> Any:
        """A new, contiguous torch tensor with these bytes."""
        import torch

        raw = torch.empty(self.nbytes, dtype=torch.uint8, device=device)
        for start, stop in self.spans():
            raw[start:stop].copy_(torch.from_numpy(self.read(start, stop).copy()))
        return raw.view(getattr(torch, self.dtype)).view(self.shape)


@dataclass(frozen=True)
class Seeded(Source):
    """Random bits, the same on every machine. Any part can be made without the rest."""

    dtype: str
    shape: tuple[int, ...]
    seed: str

    def read(self, start: int, stop: int) -> np.ndarray:
        first, skipped = divmod(start, _WORD)
        generator = np.random.PCG64(xxhash.xxh3_64_intdigest(self.seed.encode())).advance(first)
        words = generator.random_raw(-(-stop // _WORD) - first)
        return words.astype("<u8", copy=False).view(np.uint8)[skipped : skipped + stop - start]


@dataclass(frozen=True)
class Exact(Source):
    dtype: str
    shape: tuple[int, ...]
    data: bytes

    def __post_init__(self) -> None:
        if len(self.data) != self.nbytes:
            raise HilError(f"{self.dtype}{list(self.shape)} is not {len(self.data)} bytes", f"Give {self.nbytes}.")

    def read(self, start: int, stop: int) -> np.ndarray:
        return np.frombuffer(self.data, np.uint8)[start:stop]


class _TorchSource(Source):
    """A torch tensor of any layout, on any device."""

    def __init__(self, tensor: Any) -> None:
        import torch

        self.dtype, self.shape = str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape)
        self._item_bytes = int(tensor.element_size())
        plain = tensor.detach().resolve_conj().resolve_neg()
        plain = torch.view_as_real(plain) if plain.is_complex() else plain
        # As integers, no copy can quieten a NaN, and a device without fp8 can still gather it.
        self._integers = plain.view({1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[plain.itemsize])

    @property
    def item_bytes(self) -> int:
        return self._item_bytes

    def read(self, start: int, stop: int) -> np.ndarray:
        size = self._integers.itemsize
        return np.ascontiguousarray(_elements(self._integers, start // size, stop // size)).view(np.uint8)


class _CastSource(Source):
    """A floating-point source in another dtype, rounded a block at a time."""

    def __init__(self, source: Source, dtype: str) -> None:
        self.dtype, self.shape, self._source = dtype, source.shape, source

    def read(self, start: int, stop: int) -> np.ndarray:
        import torch

        span = (end // self.item_bytes * self._source.item_bytes for end in (start, stop))
        values = torch.from_numpy(self._source.read(*span).copy()).view(getattr(torch, self._source.dtype))
        cast: np.ndarray = values.to(getattr(torch, self.dtype)).view(torch.uint8).numpy()
        return cast


class Fingerprint(NamedTuple):
    """A tuple, so that it passes through pickle, Ray and JSON."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    digest: str


def digest(tensor: Any) -> str:
    """xxh3-128 of the raw bytes in row-major order. Strides and device make no difference; -0.0 and NaN payloads do."""
    source, hasher = _source_of(tensor), xxhash.xxh3_128()
    for start, stop in source.spans():
        hasher.update(source.read(start, stop))
    return hasher.hexdigest()


def fingerprints(weights: Weights, *, dtype: Any = None) -> list[Fingerprint]:
    """Of a state dict or a stream of (name, tensor), in order. No tensor is kept, and a stream is used up.

    With `dtype`, each floating-point weight counts as its cast to that.
    """
    return [Fingerprint(name, each.dtype, each.shape, digest(each)) for name, each in named_sources(weights, dtype)]


def fingerprinting(weights: Weights, into: list[Fingerprint], *, dtype: Any = None) -> Iterator[tuple[str, Any]]:
    """The same stream, to be sent on. Each weight's fingerprint is added to `into` as it passes."""
    for pair in _pairs(weights):
        into += fingerprints([pair], dtype=dtype)
        yield pair


def named_sources(weights: Weights, dtype: Any = None) -> Iterator[tuple[str, Source]]:
    for name, tensor in _pairs(weights):
        yield name, _source_of(tensor) if dtype is None else _cast_to(_source_of(tensor), dtype)


def _elements(tensor: Any, start: int, stop: int) -> np.ndarray:
    if tensor.is_contiguous():
        return tensor.view(-1)[start:stop].cpu().numpy()
    row = tensor.numel() // len(tensor)
    first, last = start // row, -(-stop // row)
    if row * tensor.itemsize <= BLOCK_BYTES:
        return _elements(tensor[first:last].contiguous(), start - first * row, stop - first * row)
    parts = [_elements(tensor[i], max(start - i * row, 0), min(stop - i * row, row)) for i in range(first, last)]
    return np.concatenate(parts)


def _cast_to(source: Source, dtype: Any) -> Source:
    """`dtype` is torch's, or its name. Integers and float8 stay as they are."""
    name = str(dtype).removeprefix("torch.")
    if name not in _FLOATS:
        raise HilError(f"cannot compare weights as {name}", f"Give one of {', '.join(_FLOATS)}.")
    return _CastSource(source, name) if source.dtype in _FLOATS and source.dtype != name else source


def _source_of(value: Any) -> Source:
    if isinstance(value, Source):
        return value
    import torch

    if not isinstance(value, torch.Tensor):
        raise HilError(f"cannot read the bytes of a {type(value).__name__}", "Give a torch tensor.")
    if hasattr(value, "full_tensor"):
        raise HilError("a DTensor holds only this rank's shard", "Give its full_tensor() or its to_local().")
    if value.is_meta or value.is_quantized or value.is_nested or value.layout != torch.strided:
        raise HilError("a meta, quantized, nested or sparse tensor has no row-major bytes", "Give a dense tensor.")
    return _TorchSource(value)


def _pairs(weights: Weights) -> Iterable[tuple[str, Any]]:
    return weights.items() if isinstance(weights, Mapping) else weights
