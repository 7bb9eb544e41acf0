import pytest

from ascend_hil.training.cases import megatron
from ascend_hil.training.effects import assert_takes_effect, toggles
from ascend_hil.training.setups import ACTOR

ENGINE = f"{ACTOR}.megatron"

# Every case is launched on the two ranks of the first, and data parallelism takes those that no other axis does.
TOGGLES = toggles(
    megatron,
    "sft rows:9,22,13,7 micro1",
    *("moe dp2 ep2", "dp2 dynamic", "dp2 recompute", "dp2 chunked_entropy", "dp2 bf16 real_heads published-optimizer"),
    *("tp2", "pp2", "tp2 without-sp"),
    f"dp2 {ACTOR}.ppo_micro_batch_size_per_gpu=2",
    f"dp2 chunked_entropy {ENGINE}.entropy_from_logits_chunk_size=4",
    f"dp2 {ENGINE}.param_offload=True",
    f"dp2 {ENGINE}.param_offload=True {ENGINE}.optimizer_offload=True",
)
# Each of these has its own launch, because a known defect of the pinned bridge ends that launch.
APART = toggles(
    megatron,
    "sft rows:9,22,13,7 micro1",
    "4layers pp2 virtual-stages",
    f"moe tp2 etp2 {ENGINE}.expert_tensor_parallel_size=1",
)


@pytest.mark.level("full")
@pytest.mark.devices(2)
@pytest.mark.parametrize("toggle", [*TOGGLES, *APART])
def test_option_changes_what_a_step_runs(toggle, ranks):
    """It changes no result, so only the operators and collectives of a step show that verl does not ignore it."""
    among = [each for each in APART if each.values[0] == toggle] or TOGGLES
    assert_takes_effect(toggle, among, ranks)
