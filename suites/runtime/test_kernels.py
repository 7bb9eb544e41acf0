"""The precision of torch's own operators. The cases are in operator_cases.py."""

import pytest

from ascend_hil.checks import expect

# Relative to the largest value. HF32 is off by about 3e-4 here, and the two GELUs differ by as much.
LIMIT = 3e-5


@pytest.mark.parametrize(
    "convolution",
    [pytest.param("depthwise_conv1d", marks=pytest.mark.explains("fsdp/*", "megatron/*")), "patch_conv3d"],
)
def test_a_convolution_keeps_full_fp32_without_hf32(device, measure, convolution):
    """With `allow_hf32` off, the output and every gradient have the precision of fp32."""
    for name, error in device[convolution].value.items():
        measure.at_most(f"relative error of the {name}", error, LIMIT)


def test_exact_gelu_is_the_erf_formula(device):
    """`gelu(x)` is the exact GELU that Qwen3.5's patch merger was trained with, forward and backward."""
    errors = device["gelu_against_each_formula"].value
    formula = next((name for name, error in errors.items() if error <= LIMIT), "neither")
    follows = "neither formula" if formula == "neither" else f"the {formula} formula"
    expect(formula == "erf", f"the exact GELU is {errors['erf']:.1e} off, and follows {follows}", formula=formula)
