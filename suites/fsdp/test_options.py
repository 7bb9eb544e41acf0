from dataclasses import replace

import pytest

from ascend_hil.training.cases import fsdp

programs = fsdp.programs.of("suites.fsdp.programs")

NPU_PATCH = "verl.models.transformers.npu_patch"


@fsdp.each_case(
    "moe fsdp1 2ranks padded sdpa bf16 recompute offload", "dense fsdp2 2ranks padded sdpa bf16 recompute offload"
)
def test_npu_patches_and_memory_options_take_effect(trial):
    """verl's NPU kernels are in place, and sharding, bf16, recomputation and offload happen. No result shows these."""
    trial.spec = replace(trial.spec, lengths=(9, 12, 7, 15))
    for observed in trial.run(programs.observe_options):
        assert observed.patched_from == dict.fromkeys(observed.patched_from, NPU_PATCH)
        assert observed.passes == [("eval", "bfloat16"), ("train", "bfloat16"), ("train", "bfloat16")]
        assert observed.reduced_in_fp32
        assert observed.buffers_in == {"float32"}
        assert observed.idle_device_types == {"cpu"}
        assert observed.share_held == pytest.approx(1 / 2, rel=0.01)
