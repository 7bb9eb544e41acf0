"""The fused operators that verl and transformers call. The cases are in operator_cases.py."""

import pytest

OPERATORS = [
    "rms_norm",
    "swiglu",
    "rotary_mul",
    "cross_entropy_loss",
    "moe_token_permute",
    "moe_token_unpermute",
    "grouped_matmul",
    "attention_full",
    "attention_causal",
    "attention_causal_more_keys",
    "attention_packed",
]
# Relative to the largest value. Two steps of the narrowest format in play: real kernels may round what they
# keep between stages, and may multiply float32 as HF32, which has 11 bits of precision.
LIMITS = {"float32": 2 * 2**-10, "bfloat16": 2 * 2**-7}


@pytest.mark.parametrize("dtype", LIMITS)
@pytest.mark.parametrize("operator", OPERATORS)
def test_a_fused_operator_follows_its_formula(device, measure, operator, dtype):
    """The output and every gradient agree with a plain formula, computed on the host in float64."""
    for name, error in device[f"{operator}-{dtype}"].value.items():
        measure.at_most(f"relative error of the {name}", error, LIMITS[dtype])
