import dataclasses

import pytest

from ascend_hil.training.cases import Case, megatron
from ascend_hil.training.setups import RESUMABLE

programs = megatron.programs.of("suites.megatron.programs")

_JOB = "4layers 4rows cosine"
_RESHARDABLE = megatron.case_of(f"dense {_JOB} micro4 reshardable")
_full = pytest.mark.level("full")


@pytest.fixture
def check_resuming(trial_of, model, folder):
    """Save after the first step, take the second in new processes, and compare both with an uninterrupted run."""

    def check(case, resuming, loads):
        spec = case.spec(model)
        resuming.setup.require_suited(spec.model.info)
        trial, saved = trial_of(Case(spec, case.setup)), folder / "step-1"
        before = trial.run(programs.train_and_checkpoint, saved)
        after = trial_of(Case(spec, resuming.setup)).run(programs.resume, saved, loads)
        pairs = zip(before, after, strict=True)
        traces = [dataclasses.replace(trace, steps=trace.steps | {1: step}) for trace, step in pairs]
        trial.against_reference(traces).everything()

    return check


def _moving(model, saving, resuming, *marks):
    layouts = (megatron.case_of(f"{model} {layout} {_JOB} reshardable") for layout in (saving, resuming))
    return pytest.param(*layouts, id=f"{model} {saving} to {resuming}".replace(" ", "-"), marks=marks)


@megatron.each_case(
    f"dense one-rank | {_JOB} micro4 offload", full=[f"moe ep2 | {_JOB} offload", f"dense dp2 distributed | {_JOB}"]
)
def test_checkpoint_resumes_in_the_same_layout(case, check_resuming):
    """From a checkpoint, in transformers' format unless it is distributed, training goes on as if uninterrupted."""
    check_resuming(case, case, RESUMABLE)


@pytest.mark.devices(2)
@pytest.mark.parametrize(
    ("case", "resuming"),
    [
        _moving("dense", "tp2", "pp2"),
        _moving("dense", "dp2", "tp2", _full),
        _moving("moe", "ep2", "tp2 ep2", _full),
        _moving("moe", "ep2", "pp2", _full),
    ],
)
def test_distributed_checkpoint_resumes_in_another_layout(case, resuming, check_resuming):
    """Weights, Adam's moments and the schedule, saved in one layout, go on in another as if uninterrupted."""
    # The engine starts from the saved weights, to stay clear of the defect below. The ranks' random states have no
    # meaning in another layout.
    check_resuming(case, resuming, loads=("optimizer",))


@_full
def test_reshardable_checkpoint_loads_in_one_call(check_resuming):
    """Distributed weights and a reshardable optimizer state load together, as verl's trainers load them."""
    check_resuming(_RESHARDABLE, _RESHARDABLE, RESUMABLE)
