from dataclasses import replace

import pytest

from ascend_hil.training.cases import fsdp
from ascend_hil.training.compare import Comparison, same_tensors
from ascend_hil.training.reference import Reference

programs = fsdp.programs.of("suites.fsdp.programs")

pytestmark = pytest.mark.any_family


@fsdp.each_case(
    "moe fsdp1 2ranks padded sdpa micro4 sft cosine offload",
    "dense fsdp2 2ranks padded sdpa micro4 sft cosine offload",
    full=[
        "moe fsdp1 1rank padded flash ppo cosine",
        "dense fsdp2 4ranks hybrid packed flash ppo cosine",
        "dense fsdp2 2ranks padded flash sft cosine lora",
    ],
)
def test_resumed_run_continues_as_the_unbroken_one(trial, folder, measure):
    """New processes get back the weights, optimizer, schedule and generators. Saving does not disturb the old ones."""
    unbroken, old_draws = zip(*trial.run(programs.train_around_a_save, folder), strict=True)
    resumed, new_draws = zip(*trial.run(programs.resume, folder), strict=True)
    trial.against_reference(unbroken).everything()
    for rank, (old, new) in enumerate(zip(unbroken, resumed, strict=True)):
        same_tensors(measure, f"rank {rank}: error in resumed weights", new.initial, old.steps[0].weights)
        continued = replace(new, initial=old.initial)
        Comparison(measure, [continued], Reference(trial.spec, old, None), title=f"resumed rank {rank}, ").step(1)
        assert new_draws[rank] == old_draws[rank], f"rank {rank} does not get back its random generators"
    if measure.over_limit():  # the first wrong layer is found against plain transformers
        traces = [replace(trace, initial=unbroken[0].initial) for trace in resumed]
        replace(trial.against_reference(traces), title="resumed, ").step(1)
