"""Megatron draws its own adapters. The reference starts from their export, which the rollout would get."""

import pytest

from suites.megatron.cases import programs
from suites.megatron.words import cases
from suites.training import limits
from suites.training.compare import Comparison, same_tensors
from suites.training.reference import reference_from

_JOB = "lora merged 4rows"


def _merged(weights, lora):
    def with_adapter(name):
        down, up = (weights.get(name.removesuffix("weight") + f"lora_{half}.weight") for half in "AB")
        return weights[name] if down is None else weights[name] + up @ down * lora.alpha / lora.rank

    return {name: with_adapter(name) for name in weights if ".lora_" not in name}


def _train(trial):
    """The comparison with the reference, and each rank's merged export."""
    traces, exports = zip(*trial.run(programs.train_and_merge), strict=True)
    adapters = {name: values for name, values in traces[0].initial.items() if ".lora_" in name}
    assert adapters, "the engine has no adapter"
    reference = reference_from(adapters, trial.recipe, trial.ranks, trial.subject)
    return Comparison(trial.measure, traces, reference), exports


@pytest.mark.parametrize(
    "case",
    [
        *cases(f"dense tp2 row_adapters | {_JOB} ppo"),
        *cases(f"dense dp2 row_adapters | {_JOB} recompute offload", level="full"),
    ],
)
def test_adapters_train_as_in_plain_transformers(case, trial_of, measure):
    """Only the adapters get gradients and move, and the export for the rollout is the model with them merged in."""
    comparison, exports = _train(trial_of(case))
    comparison.everything()
    for rank, (trace, export) in enumerate(zip(comparison.traces, exports, strict=True)):
        merged = _merged(trace.steps[max(trace.steps)].weights, case.tiny_recipe.lora)
        same_tensors(measure, f"rank {rank}: error in merged weights", export, merged, 4 * limits.ROUNDING["fp32"])


@pytest.mark.parametrize("case", cases(f"dense stock_layers | {_JOB} 1step"))
def test_adapters_need_no_help(case, trial_of):
    """With verl's default targets on MindSpeed's own layers, the log-probs are those of the exported model."""
    comparison, _ = _train(trial_of(case))
    comparison.tokens(0)
