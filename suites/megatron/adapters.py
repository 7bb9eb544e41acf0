"""Megatron draws its own adapters. The reference starts from their export, which the rollout would get."""

from ascend_hil.training import limits
from ascend_hil.training.compare import Comparison, same_tensors
from ascend_hil.training.reference import reference_from
from ascend_hil.training.spec import merged
from ascend_hil.training.trial import Trial
from suites.megatron.cases import programs


def train_with_adapters(trial: Trial) -> Comparison:
    """It also holds each rank's export for the rollout to the model with its adapters merged in."""
    traces, exports = zip(*trial.run(programs.train_and_merge), strict=True)
    adapters = {name: values for name, values in traces[0].initial.items() if ".lora_" in name}
    lora = trial.spec.lora
    assert adapters and lora, "the engine has no adapter"
    for rank, (trace, export) in enumerate(zip(traces, exports, strict=True)):
        wanted = merged(trace.steps[max(trace.steps)].weights, lora.alpha / lora.rank)
        what = f"rank {rank}: error in merged weights"
        same_tensors(trial.measure, what, export, wanted, 4 * limits.ROUNDING["fp32"])
    return Comparison(trial.measure, traces, reference_from(adapters, trial.spec, trial.ranks, trial.subject))
