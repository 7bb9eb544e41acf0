"""What two processes exchange to learn whether they hold the same weights."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import xxhash

from ascend_hil.integrity.sources import Source, source_of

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


def fingerprints(weights: Weights) -> list[Fingerprint]:
    """Of a state dict or a stream of (name, tensor), in order. No tensor is kept."""
    return [Fingerprint(name, source.dtype, source.shape, digest(source)) for name, source in named_sources(weights)]


def named_sources(weights: Weights) -> Iterator[tuple[str, Source]]:
    pairs = weights.items() if isinstance(weights, Mapping) else weights
    return ((name, source_of(tensor)) for name, tensor in pairs)
