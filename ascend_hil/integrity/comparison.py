"""Compares two sets of weights by name, order, dtype, shape and digest, and diagnoses the bytes that differ."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from ascend_hil.integrity.findings import Finding, MismatchKind
from ascend_hil.integrity.sources import BLOCK_BYTES, Fingerprint, Source, Weights, fingerprints, named_sources

_Key = tuple[str, int]  # a name, and which occurrence of it
_Value = TypeVar("_Value")
_WRONG_BYTES = (MismatchKind.STALE, MismatchKind.SHIFTED, MismatchKind.OVERWRITTEN)
_TIED = ("lm_head.weight",)
_MAX_DIAGNOSED = 16  # each reads both tensors again, and a broken update has thousands
_NOT_COMPARED = Finding(
    "",
    MismatchKind.NOT_COMPARED,
    "both sides are empty. Was a generator used up? If none is due, give allow_empty=True",
)
_SHOWN_BYTES = 8
_NEEDLE_BYTES = 32
_MIN_MATCHING_BYTES = 4  # fewer bytes than this match something else by chance


def compare(
    sent: Iterable[Sequence[Any]],
    received: Iterable[Sequence[Any]],
    *,
    earlier: Iterable[Sequence[Any]] = (),
    ordered: bool = True,
    allow_empty: bool = False,
    tied: Collection[str] = _TIED,
) -> list[Finding]:
    """Compare two lists of fingerprints. With those of `earlier` rounds, stale weights are named as such.

    Two empty lists give a finding, unless `allow_empty` says that the update is meant to be empty. One side may lack
    a name in `tied`, if on the other side it is a second name for another weight.
    """
    wanted, got = _as_fingerprints(sent), _as_fingerprints(received)
    if not (wanted or got or allow_empty):
        return [_NOT_COMPARED]
    return [finding for _, finding in _compare(wanted, got, _as_fingerprints(earlier), ordered, tied)]


def verify(
    expected: Weights,
    received: Weights,
    *,
    earlier: Weights = (),
    ordered: bool = True,
    rank: int | None = None,
    round: int | None = None,
    allow_empty: bool = False,
    tied: Collection[str] = _TIED,
    dtype: Any = None,
) -> list[Finding]:
    """As `compare`, where the bytes of both sides are at hand: findings also give the first bad byte.

    Every tensor must stay valid until this returns. `Seeded` values take no memory. `dtype` is as for `fingerprints`.
    """
    wanted, got, before = (list(named_sources(weights, dtype)) for weights in (expected, received, earlier))
    if not (wanted or got or allow_empty):
        return [dataclasses.replace(_NOT_COMPARED, rank=rank, round=round)]
    wanted_prints, got_prints = fingerprints(wanted), fingerprints(got)
    if wanted_prints == got_prints:
        return []
    wanted_by_key, got_by_key, before_by_name = _keyed(wanted), _keyed(got), dict(before)
    findings, diagnosed = [], 0
    for key, finding in _compare(wanted_prints, got_prints, fingerprints(before), ordered, tied):
        if finding.look in _WRONG_BYTES and diagnosed < _MAX_DIAGNOSED:
            diagnosed += 1
            finding = _diagnose(finding, wanted_by_key[key], got_by_key[key], before_by_name.get(finding.name))
        elif finding.look is MismatchKind.CAST and diagnosed < _MAX_DIAGNOSED:
            diagnosed += 1
            finding = _diagnose_cast(finding, wanted_by_key[key], got_by_key[key])
        findings.append(dataclasses.replace(finding, rank=rank, round=round))
    return findings


def _as_fingerprints(prints: Iterable[Sequence[Any]]) -> list[Fingerprint]:
    """JSON turns tuples into lists."""
    return [Fingerprint(name, dtype, tuple(shape), digest) for name, dtype, shape, digest in prints]


def _keyed(pairs: Iterable[tuple[str, _Value]]) -> dict[_Key, _Value]:
    """Occurrences count from the last, which is the one that a model ends up with."""
    listed, keyed = list(pairs), {}
    left = Counter(name for name, _ in listed)
    for name, value in listed:
        left[name] -= 1
        keyed[name, left[name]] = value
    return keyed


def _compare(
    sent: list[Fingerprint],
    received: list[Fingerprint],
    earlier: list[Fingerprint],
    ordered: bool,
    tied: Collection[str],
) -> Iterator[tuple[_Key, Finding]]:
    sent, received = _without_aliases(sent, received, tied), _without_aliases(received, sent, tied)
    wanted, got = (_keyed((each.name, each) for each in side) for side in (sent, received))
    owners, stale = {each.digest: each.name for each in sent}, set(earlier)
    for key, expected in wanted.items():
        if key not in got:
            detail = "a later weight has the same name" if key[1] else ""
            yield key, Finding(expected.name, MismatchKind.MISSING, detail)
        elif got[key] != expected:
            yield key, _difference(expected, got[key], owners, stale)
    for key in got:
        if key not in wanted:
            yield key, Finding(key[0], MismatchKind.UNEXPECTED, "it came too often" if key[1] else "it was never sent")
    if ordered:
        for due, came in zip((k for k in wanted if k in got), (k for k in got if k in wanted), strict=True):
            if due != came:
                yield came, Finding(came[0], MismatchKind.REORDERED, f"it came before {due[0]}")
                break


def _without_aliases(side: list[Fingerprint], other: list[Fingerprint], tied: Collection[str]) -> list[Fingerprint]:
    aliases = set(tied) - {each.name for each in other}
    originals = {each[1:] for each in side if each.name not in aliases}
    return [each for each in side if each.name not in aliases or each[1:] not in originals]


def _difference(expected: Fingerprint, found: Fingerprint, owners: dict[str, str], stale: set[Fingerprint]) -> Finding:
    name = expected.name
    if found.dtype != expected.dtype:
        return Finding(name, MismatchKind.CAST, f"{expected.dtype} became {found.dtype}")
    if found.shape != expected.shape:
        return Finding(name, MismatchKind.RESHAPED, f"{list(expected.shape)} became {list(found.shape)}")
    if found in stale:
        return Finding(name, MismatchKind.STALE, "it holds the bytes of an earlier round")
    if (owner := owners.get(found.digest)) is not None:
        return Finding(name, MismatchKind.SHIFTED, f"it holds the bytes of {owner}", bytes_of=owner)
    return Finding(name, MismatchKind.OVERWRITTEN, "its digest differs")


def _diagnose(finding: Finding, expected: Source, found: Source, earlier: Source | None) -> Finding:
    """Add the first bad byte to a finding that was made from digests, and a better kind where the bytes give one."""
    first, count = _differing_bytes(expected, found)
    if first is None:
        return dataclasses.replace(finding, detail="its bytes changed while they were being compared")
    if finding.look is not MismatchKind.OVERWRITTEN:
        return dataclasses.replace(finding, first_bad_byte=first, bad_bytes=count)
    start = first - first % expected.item_bytes
    span = start, min(start + BLOCK_BYTES, expected.nbytes)
    wanted, got, at = expected.read(*span), found.read(*span), first - start
    detail = (
        f"{count} of {expected.nbytes} bytes differ; "
        f"found {_hex(got[at : at + _SHOWN_BYTES])}, expected {_hex(wanted[at : at + _SHOWN_BYTES])}"
    )
    look = MismatchKind.OVERWRITTEN
    same_form = earlier and (earlier.dtype, earlier.shape) == (found.dtype, found.shape)
    if earlier and same_form and _is_stale(wanted, got, earlier, span):
        look, detail = MismatchKind.STALE, f"part of it holds the bytes of an earlier round; {detail}"
    elif narrower := _narrower_dtype(expected.dtype, wanted, got):
        look, detail = MismatchKind.CAST, f"it was rounded to {narrower}; {detail}"
    elif (origin := _find_nearby(got[at : at + _NEEDLE_BYTES].tobytes(), expected, first)) is not None:
        look, detail = MismatchKind.SHIFTED, f"these bytes belong at {origin}; {detail}"
    return Finding(finding.name, look, detail, first, bad_bytes=count)


def _diagnose_cast(finding: Finding, expected: Source, found: Source) -> Finding:
    """Say whether a weight that arrived in another dtype holds the cast of what was sent."""
    if found.shape == expected.shape and all(_is_cast(expected, found, span) for span in expected.spans()):
        return dataclasses.replace(finding, cast_to=found.dtype)
    return dataclasses.replace(finding, detail=f"{finding.detail}, and it is not the cast of what was sent")


def _is_cast(expected: Source, found: Source, span: tuple[int, int]) -> bool:
    """By value: devices differ in the payload that a cast gives a NaN."""
    import torch

    start, stop = (end // expected.item_bytes * found.item_bytes for end in span)
    sent = torch.from_numpy(expected.read(*span).copy()).view(getattr(torch, expected.dtype))
    arrived = torch.from_numpy(found.read(start, stop).copy()).view(getattr(torch, found.dtype))
    cast = sent.to(arrived.dtype)
    return bool(torch.all((cast == arrived) | (cast.isnan() & arrived.isnan())))


def _differing_bytes(expected: Source, found: Source) -> tuple[int | None, int]:
    first, count = None, 0
    for start, stop in expected.spans():
        differs = expected.read(start, stop) != found.read(start, stop)
        count += int(np.count_nonzero(differs))
        if count and first is None:
            first = start + int(differs.argmax())
    return first, count


def _hex(data: np.ndarray) -> str:
    return str(data.tobytes().hex(" ").upper())


def _is_stale(wanted: np.ndarray, got: np.ndarray, earlier: Source, span: tuple[int, int]) -> bool:
    differs = wanted != got
    return np.count_nonzero(differs) >= _MIN_MATCHING_BYTES and not np.any(differs & (got != earlier.read(*span)))


def _narrower_dtype(dtype: str, wanted: np.ndarray, got: np.ndarray) -> str | None:
    """The dtype that the values were rounded to on their way, if that explains the difference."""
    if dtype not in ("float64", "float32", "float16", "bfloat16"):
        return None
    import torch

    original, arrived = (torch.from_numpy(side.copy()).view(getattr(torch, dtype)) for side in (wanted, got))
    if not torch.any((original != arrived) & ~original.isnan()):  # only NaN payloads or signs of zero differ
        return None
    for narrower in ("bfloat16", "float16", "float32"):
        rounded = original.to(getattr(torch, narrower)).to(original.dtype)
        if torch.all((rounded == arrived) | (rounded.isnan() & arrived.isnan())):
            return narrower
    return None


def _find_nearby(needle: bytes, expected: Source, near: int) -> int | None:
    """Where, within a block either way, the expected tensor has these bytes."""
    if len(set(needle)) < _MIN_MATCHING_BYTES:  # zeros and other fillers match anywhere
        return None
    middle = near - near % expected.item_bytes
    start = max(middle - BLOCK_BYTES, 0)
    index = expected.read(start, min(middle + BLOCK_BYTES, expected.nbytes)).tobytes().find(needle)
    return start + index if index >= 0 else None
