from dataclasses import replace

import pytest

from ascend_hil.training.compare import Comparison, same_tensors
from ascend_hil.training.reference import Reference
from suites.fsdp.cases import cases
from suites.fsdp.trial import programs

pytestmark = pytest.mark.any_family


@pytest.mark.parametrize(
    "case",
    [
        *cases(
            "moe fsdp1 2ranks padded sdpa micro4 sft cosine offload",
            "dense fsdp2 2ranks padded sdpa micro4 sft cosine offload",
        ),
        *cases(
            "moe fsdp1 1rank padded flash ppo cosine",
            "dense fsdp2 4ranks hybrid packed flash ppo cosine",
            "dense fsdp2 2ranks padded flash sft cosine lora",
            level="full",
        ),
    ],
)
def test_resumed_run_continues_as_the_unbroken_one(trial, folder, measure):
    """New processes get back the weights, optimizer, schedule and generators. Saving does not disturb the old ones."""
    unbroken = trial.run(programs.train_around_a_save, folder)
    resumed = trial.run(programs.resume, folder)
    trial.against_reference([session.trace for session in unbroken]).everything()
    for rank, (old, new) in enumerate(zip(unbroken, resumed, strict=True)):
        same_tensors(measure, f"rank {rank}: error in resumed weights", new.trace.initial, old.trace.steps[0].weights)
        continued = replace(new.trace, initial=old.trace.initial)
        Comparison(measure, [continued], Reference(trial.spec, old.trace, None), title=f"resumed rank {rank}, ").step(1)
        assert new.draws == old.draws, f"rank {rank} does not get back its random generators"
    if measure.over_limit():  # the first wrong layer is found against plain transformers
        traces = [replace(session.trace, initial=unbroken[0].trace.initial) for session in resumed]
        replace(trial.against_reference(traces), title="resumed, ").step(1)
