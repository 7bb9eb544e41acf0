"""Two sets of weights, compared by name, order, dtype, shape and digest."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from ascend_hil.integrity.diagnosis import diagnose, diagnose_cast
from ascend_hil.integrity.findings import Finding, MismatchKind
from ascend_hil.integrity.fingerprints import Fingerprint, Weights, fingerprints, named_sources

Key = tuple[str, int]  # a name, and which occurrence of it
Value = TypeVar("Value")
_OF_BYTES = (MismatchKind.STALE, MismatchKind.SHIFTED, MismatchKind.OVERWRITTEN)
_TIED = ("lm_head.weight",)
_MOST_DIAGNOSED = 16  # each reads both tensors again, and a broken update has thousands
_NOT_COMPARED = Finding(
    "",
    MismatchKind.NOT_COMPARED,
    "both sides are empty. Was a generator used up? If none is due, give allow_empty=True",
)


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
    wanted, got = _restored(sent), _restored(received)
    if not (wanted or got or allow_empty):
        return [_NOT_COMPARED]
    return [finding for _, finding in _compare(wanted, got, _restored(earlier), ordered, tied)]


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
        if finding.look in _OF_BYTES and diagnosed < _MOST_DIAGNOSED:
            diagnosed += 1
            finding = diagnose(finding, wanted_by_key[key], got_by_key[key], before_by_name.get(finding.name))
        elif finding.look is MismatchKind.CAST and diagnosed < _MOST_DIAGNOSED:
            diagnosed += 1
            finding = diagnose_cast(finding, wanted_by_key[key], got_by_key[key])
        findings.append(dataclasses.replace(finding, rank=rank, round=round))
    return findings


def _restored(prints: Iterable[Sequence[Any]]) -> list[Fingerprint]:
    """JSON turns tuples into lists."""
    return [Fingerprint(name, dtype, tuple(shape), digest) for name, dtype, shape, digest in prints]


def _keyed(pairs: Iterable[tuple[str, Value]]) -> dict[Key, Value]:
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
) -> Iterator[tuple[Key, Finding]]:
    sent, received = _without_aliases(sent, received, tied), _without_aliases(received, sent, tied)
    wanted, got = (_keyed((each.name, each) for each in side) for side in (sent, received))
    owners, stale = {each.digest: each.name for each in sent}, set(earlier)
    for key, expected in wanted.items():
        if key not in got:
            yield (
                key,
                Finding(expected.name, MismatchKind.MISSING, "a later weight has the same name" if key[1] else ""),
            )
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
