"""Where Megatron overlaps its collectives or copies with computation. See also fsdp/test_streams.py."""

import pytest

from ascend_hil.training.cases import megatron

programs = megatron.programs.of("suites.megatron.streams")

_GRADIENTS = {"overlap_grad_reduce": True}
_ON_THE_HOST = {"optimizer_cpu_offload": True, "optimizer_offload_fraction": 1.0, "overlap_cpu_optimizer_d2h_h2d": True}
# The options of data parallelism, those of the optimizer, and whether verl offloads both between steps.
OVERLAPS = {
    "gradients-and-gathers": (_GRADIENTS | {"overlap_param_gather": True}, {"overlap_param_gather": True}, False),
    "gradients-and-offload": (_GRADIENTS, {}, True),
    "optimizer-on-the-host": ({}, _ON_THE_HOST, False),
}
_LIMIT = 0.01  # rounding gives 3e-6, and a weight that missed a step is about 1 off


@pytest.mark.devices(3)
@pytest.mark.parametrize("overlap", OVERLAPS)
def test_overlapped_steps_match_plain_adam(ranks, measure, overlap):
    """Three ranks, with padded buckets and a busy stream, end with the weights that plain Adam gives."""
    for rank, distance in enumerate(ranks.run(programs.distance_from_plain_adam, *OVERLAPS[overlap], count=3)):
        measure.at_most(f"weights of rank {rank}", distance, _LIMIT, unit="learning rates", quantity="weights")


@megatron.each_case(full=["dense dp2 overlap_gradients | 1step 4rows micro1"])
def test_gradients_can_overlap_beside_an_idle_vision_tower(trial):
    """With overlap_grad_reduce, a batch of text trains as in plain transformers. Area models has its siblings."""
    trial.train_and_compare().everything()
