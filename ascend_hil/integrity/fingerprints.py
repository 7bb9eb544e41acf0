"""What two processes exchange to learn whether they hold the same weights."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import xxhash

from ascend_hil.integrity.sources import Source, cast_to, source_of

Weights = Mapping[str, Any] | Iterable[tuple[str, Any]]


class Fingerprint(NamedTuple):
    """A tuple, so that it passes through pickle, Ray and JSON."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    digest: str


def digest(tensor: Any) -> str:
    """xxh3-128 of the raw bytes in row-major order. Strides and device make no difference; -0.0 and NaN payloads do."""
    source, hasher = source_of(tensor), xxhash.xxh3_128()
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
        yield name, source_of(tensor) if dtype is None else cast_to(source_of(tensor), dtype)


def _pairs(weights: Weights) -> Iterable[tuple[str, Any]]:
    return weights.items() if isinstance(weights, Mapping) else weights
