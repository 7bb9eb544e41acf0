"""Where two tensors of one dtype and shape first differ, and what the difference looks like."""

import dataclasses

import numpy as np

from ascend_hil.integrity.findings import Finding, MismatchKind
from ascend_hil.integrity.sources import BLOCK_BYTES, Source

_SHOWN_BYTES = 8
_NEEDLE_BYTES = 32
_LEAST_EVIDENCE = 4  # fewer bytes than this match something else by chance


def diagnose(finding: Finding, expected: Source, found: Source, earlier: Source | None) -> Finding:
    """Add the first bad byte to a finding that was made from digests, and a better kind where the bytes give one."""
    first, count = _differences(expected, found)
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
    if (
        earlier
        and (earlier.dtype, earlier.shape) == (found.dtype, found.shape)
        and _is_stale(wanted, got, earlier, span)
    ):
        look, detail = MismatchKind.STALE, f"part of it holds the bytes of an earlier round; {detail}"
    elif narrower := _passed_through(expected.dtype, wanted, got):
        look, detail = MismatchKind.CAST, f"it was rounded to {narrower}; {detail}"
    elif (origin := _origin(got[at : at + _NEEDLE_BYTES].tobytes(), expected, first)) is not None:
        look, detail = MismatchKind.SHIFTED, f"these bytes belong at {origin}; {detail}"
    return Finding(finding.name, look, detail, first, bad_bytes=count)


def diagnose_cast(finding: Finding, expected: Source, found: Source) -> Finding:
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


def _differences(expected: Source, found: Source) -> tuple[int | None, int]:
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
    return np.count_nonzero(differs) >= _LEAST_EVIDENCE and not np.any(differs & (got != earlier.read(*span)))


def _passed_through(dtype: str, wanted: np.ndarray, got: np.ndarray) -> str | None:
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


def _origin(needle: bytes, expected: Source, near: int) -> int | None:
    """Where, within a block either way, the expected tensor has these bytes."""
    if len(set(needle)) < _LEAST_EVIDENCE:  # zeros and other fillers match anywhere
        return None
    middle = near - near % expected.item_bytes
    start = max(middle - BLOCK_BYTES, 0)
    index = expected.read(start, min(middle + BLOCK_BYTES, expected.nbytes)).tobytes().find(needle)
    return start + index if index >= 0 else None
