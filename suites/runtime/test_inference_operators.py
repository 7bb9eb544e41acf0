"""The operators that vllm-ascend calls. The cases are in inference_cases.py and vllm_ascend_cases.py."""

import pytest

from ascend_hil.checks import Feature, RankModule, require_release
from ascend_hil.lab.batches import outcomes_of
from suites.runtime.test_operators import LIMITS

vllm_ascend = RankModule("suites.runtime.vllm_ascend_cases")

OF_TORCH_NPU = [
    "add_rms_norm",
    "attention_prefill",
    "attention_paged",
    "moe_gating_top_k",
    "moe_init_routing",
    "top_k_top_p",
]
OF_VLLM_ASCEND = [
    "gemma_rms_norm",
    "add_rms_norm_bias",
    "renormalised_gating",
    "cache_write",
    "delta_gates",
    "causal_convolution",
    "recurrent_delta_rule",
    "chunked_delta_rule",
    "lora",
]
# The first tag whose csrc/torch_binding.cpp has the operator with these arguments. 0.13.0 has the others.
SINCE = {
    "gemma_rms_norm": "0.18.0",
    "recurrent_delta_rule": "0.20.2",
    "chunked_delta_rule": "0.20.2",
    "delta_gates": "0.22.1",
    "causal_convolution": "0.23.0",
}


@pytest.mark.parametrize("operator", OF_TORCH_NPU)
def test_an_inference_operator_follows_its_formula(device, measure, operator):
    """Each output agrees with a plain formula, computed on the host in float64."""
    for name, error in device[operator].value.items():
        measure.at_most(f"relative error of the {name}", error, LIMITS["bfloat16"])


@pytest.mark.a2
@pytest.mark.a3  # on A5, vllm-ascend 0.23 turns most of them off
@pytest.mark.optional("vllm", "vllm-ascend")
@pytest.mark.parametrize("operator", OF_VLLM_ASCEND)
def test_an_operator_of_vllm_ascend_follows_its_formula(vllm_runs_on_ascend, ranks, subject, measure, operator):
    """The same for the operators that vllm-ascend brings with it."""
    [outcomes] = outcomes_of(ranks, vllm_ascend.on_one_device)
    if outcomes[operator].error and operator in SINCE:  # a build from a branch can be newer than its version says
        require_release(Feature("vllm-ascend", f"{operator} in this form", SINCE[operator]), subject.get("vllm-ascend"))
    for name, error in outcomes[operator].value.items():
        measure.at_most(f"relative error of the {name}", error, LIMITS["bfloat16"])
