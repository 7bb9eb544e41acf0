"""The one table of payloads that every path carries. Nothing here imports torch, or needs pytest."""

import random
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from ascend_hil.integrity import Exact, Finding, Seeded, Source, verify
from ascend_hil.integrity.sources import Weights
from ascend_hil.models.tiny import MOE

MIB = 1 << 20
Layout = Literal["plain", "transposed", "every-other", "offset", "parameter", "host"]


@dataclass(frozen=True)
class Weight:
    name: str
    shape: tuple[int, ...]
    dtype: str = "bfloat16"
    layout: Layout = "plain"  # how the sender holds it, which must make no difference to what arrives
    data: bytes | None = None  # else random bits, new in each round
    tied_to: str | None = None  # the sender yields the very tensor of that earlier weight


@dataclass(frozen=True)
class Payload:
    name: str
    weights: tuple[Weight, ...]
    rounds: int = 1
    bucket_mib: int = 1

    @property
    def round_numbers(self) -> range:
        return range(1, self.rounds + 1)

    @property
    def nbytes(self) -> int:
        return sum(source.nbytes for _, source in self.expected(1))

    def expected(self, round: int) -> list[tuple[str, Source]]:
        """What must arrive, as sources that any process can generate without the sender."""
        sources: list[tuple[str, Source]] = []
        for index, weight in enumerate(self.weights):
            source: Source = Seeded(weight.dtype, weight.shape, f"{self.name}/{round}/{index}")
            if weight.data is not None:
                source = Exact(weight.dtype, weight.shape, weight.data)
            sources.append((weight.name, dict(sources)[weight.tied_to] if weight.tied_to else source))
        return sources

    def faults_in(self, received: Weights, rank: int, round: int) -> list[Finding]:
        earlier = [pair for before in range(1, round) for pair in self.expected(before)]
        sent, is_empty = self.expected(round), not self.weights
        # A transport drops no name, tied or not.
        return verify(sent, received, earlier=earlier, rank=rank, round=round, allow_empty=is_empty, tied=())


def layers(count: int, nbytes: int) -> tuple[Weight, ...]:
    """Weights of one size, so that one can take the place of another without any error."""
    return tuple(Weight(f"layers.{index}.weight", (nbytes // 1024, 512)) for index in range(count))


def _every_pattern(dtype: str, bits: int) -> Payload:
    data = struct.pack(f"<{1 << bits}{'B' if bits == 8 else 'H'}", *range(1 << bits))
    return Payload(f"every-{dtype}", (Weight("patterns", (1 << bits,), dtype, data=data),))


def _float32_specials() -> Payload:
    signalling, quiet, negative, minus_zero, subnormal = 0x7F800001, 0x7FC12345, 0xFFFFFFFF, 0x80000000, 1
    data = struct.pack("<6I", signalling, quiet, negative, minus_zero, subnormal, 0x3F800001)
    return Payload("nan-payloads", (Weight("specials", (6,), "float32", data=data),))


def _between_small_ones(name: str, *weights: Weight) -> Payload:
    return Payload(name, (Weight("before", (8,)), *weights, Weight("after", (8,))))


def _sized(name: str, *sizes: int) -> Payload:
    return _between_small_ones(name, *(Weight(f"large.{index}", (size // 2,)) for index, size in enumerate(sizes)))


def _of_dtypes(name: str, dtypes: Iterable[str], elements: int) -> Payload:
    return Payload(name, tuple(Weight(f"{index}.{dtype}", (elements,), dtype) for index, dtype in enumerate(dtypes)))


def random_stream(name: str, dtypes: tuple[str, ...], count: int = 40) -> Payload:
    """Sizes from one element to a bucket, spread evenly over their logarithm."""
    draw, weights = random.Random(name), []
    for index in range(count):
        dtype, rows = draw.choice(dtypes), draw.randint(1, 7)
        columns = int(2 ** (20 * draw.random() ** 0.5)) // (rows * Seeded(dtype, (), "").item_bytes)
        weights.append(Weight(f"random.{index}", (rows, max(columns, 1)), dtype))
    return Payload(name, tuple(weights))


_MIXED = ("bfloat16", "float32", "int8", "float16", "uint8", "int64")
PAYLOADS = {
    payload.name: payload
    for payload in (
        Payload("many-buckets", layers(14, MIB // 2)),
        Payload("several-rounds", layers(3, MIB // 2), rounds=4),
        Payload("empty-stream", ()),
        _every_pattern("bfloat16", 16),
        _every_pattern("float16", 16),
        _every_pattern("float8_e4m3fn", 8),
        _every_pattern("float8_e5m2", 8),
        _float32_specials(),
        _of_dtypes("mixed-dtypes", _MIXED, elements=16),
        _of_dtypes("odd-byte-sizes", _MIXED, elements=3),
        _between_small_ones(
            "strided", Weight("transposed", (8, 16), layout="transposed"), Weight("gaps", (16,), layout="every-other")
        ),
        _between_small_ones("view-with-offset", Weight("slice", (4, 6), layout="offset")),
        _between_small_ones("parameter", Weight("trained", (4, 6), layout="parameter")),
        _between_small_ones("offloaded", Weight("on-host", (4, 6), layout="host")),
        Payload("tied", (Weight("embed_tokens", (64, 64)), Weight("lm_head", (64, 64), tied_to="embed_tokens"))),
        _between_small_ones("zero-size", Weight("empty_tensor", (0, 4))),
        _between_small_ones("zero-dim", Weight("scale", ()), Weight("shift", ())),
        _sized("just-under-a-bucket", MIB - 2, MIB - 2),
        _sized("exactly-a-bucket", MIB, MIB, MIB),
        _sized("filling-a-bucket", MIB - 16, MIB - 2, 4),  # to the last byte, then one element past it
        _sized("over-a-bucket", MIB + 2, 2 * MIB, 2 * MIB + MIB // 2),
        Payload("over-a-bucket-alone", layers(1, 3 * MIB + 1024)),
        Payload("qwen3.5-moe", tuple(Weight(name, shape) for name, shape in MOE.shapes.items())),  # experts stacked
        Payload("repeated-name", (Weight("duplicate_name", (8,)), Weight("duplicate_name", (8,)))),
        *(random_stream(f"random-{seed}", ("bfloat16",)) for seed in (1, 2)),
        random_stream("random-mixed-dtypes", _MIXED),
    )
}
FLOAT8 = ("every-float8_e4m3fn", "every-float8_e5m2")
OVER_A_BUCKET = ("over-a-bucket", "over-a-bucket-alone")
UNALIGNED = ("odd-byte-sizes", "random-mixed-dtypes")
LONG_RUN = Payload("long-run", layers(14, MIB // 2), rounds=2)  # for races: seven buckets of two weights, twice
