from dataclasses import replace

import pytest

from suites.fsdp.cases import cases
from suites.fsdp.trial import programs

NPU_PATCH = "verl.models.transformers.npu_patch"


@pytest.mark.parametrize(
    "case",
    cases(
        "moe fsdp1 2ranks padded sdpa bf16 recompute offload", "dense fsdp2 2ranks padded sdpa bf16 recompute offload"
    ),
)
def test_npu_patches_and_memory_options_take_effect(trial):
    """verl's NPU kernels are in place, and sharding, bf16, recomputation and offload happen. No result shows these."""
    trial.recipe = replace(trial.recipe, lengths=(9, 12, 7, 15))
    for conduct in trial.run(programs.watch):
        assert conduct.patched_from == dict.fromkeys(conduct.patched_from, NPU_PATCH)
        assert conduct.passes == [("eval", "bfloat16"), ("train", "bfloat16"), ("train", "bfloat16")]
        assert conduct.reduced_in_fp32
        assert conduct.buffers_in == {"float32"}
        assert conduct.resting_on == {"cpu"}
        assert conduct.share_held == pytest.approx(1 / 2, rel=0.01)
