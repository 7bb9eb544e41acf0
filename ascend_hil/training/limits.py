"""Every limit of the training checks. docs/figures.md gives the margins."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limit:
    fp32: float  # for a model of four layers; it grows in proportion for a deeper one
    bf16: float  # in multiples of the largest error that plain transformers itself makes in bf16

    def in_fp32(self, layers: int) -> float:
        return self.fp32 * max(1, layers / LAYERS)


TOKENS = Limit(fp32=3e-4, bf16=4)  # the worst token's absolute error
SCALARS = Limit(fp32=5e-5, bf16=4)  # relative, or absolute for a value below 1
GRADIENTS = Limit(fp32=2e-4, bf16=4)  # each tensor's distance from the reference, over the reference's length
WEIGHTS = Limit(fp32=2e-4, bf16=4)  # the same, for each tensor's change since the start
# These two decide no outcome, only which layer a failure names.
HIDDEN = Limit(fp32=2e-4, bf16=4)  # the relative distance of the hidden states after a layer, or of their gradient
HIDDEN_NOISE = Limit(fp32=0.2, bf16=0.5)  # the share of that limit which rounding stays below

# Each run adds noise to the weights, far below their rounding. A single run can be close by luck on a small tensor
# such as A_log.
BF16_RUNS = 8  # of plain transformers, each with other rounding errors
BF16_RUNS_OF_A_CHECKPOINT = 2  # they are slow, and its smallest tensors are larger, which leaves less to chance
LAYERS = 4
ROUNDING = {"fp32": 2.0**-23, "bf16": 2.0**-7}  # the widest gap between neighbouring numbers, relative to them
NEAR_TIE = 1e-4  # relative: two experts whose scores are this close may be chosen either way in fp32
NEGLIGIBLE = 1e-2  # a tensor shorter than this share of the median one is judged as if it were that long
