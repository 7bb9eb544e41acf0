import numpy as np
import pytest

from ascend_hil.checks import Place
from ascend_hil.training import limits
from ascend_hil.training.fsdp.setups import SDPA, FsdpSetup
from ascend_hil.training.trace import LOG_PROBS
from suites.fsdp.trial import programs as fsdp
from suites.megatron.cases import programs
from suites.megatron.words import cases

_FORWARD = "4layers 1step 4rows forward_only temperature"


def _log_probs(traces):
    return {index: row for trace in traces for index, row in trace.steps[0].tokens.get(LOG_PROBS, {}).items()}


@pytest.mark.parametrize(
    "case", [*cases(f"dense | {_FORWARD}", f"moe | {_FORWARD}"), *cases(f"moe tp2 ep2 | {_FORWARD}", level="full")]
)
def test_megatron_and_fsdp_give_the_same_log_probs(trial, ranks, measure):
    """For the same weights and batch, verl's two engines agree on every token."""
    spec, count = trial.spec, trial.setup.ranks
    ours = _log_probs(trial.run(programs.train))
    sharded = FsdpSetup(ranks=count, attention=SDPA)
    theirs = _log_probs(ranks.run(fsdp.train, spec, sharded, count=count, seconds=spec.seconds))
    assert sorted(ours) == sorted(theirs) == list(range(len(spec.lengths)))
    gaps = {
        Place(sequence=index, token=token): gap
        for index in ours
        for token, gap in enumerate(np.abs(ours[index] - theirs[index]).tolist())
    }
    depth = spec.model.info.layers / limits.LAYERS
    measure.each_at_most("gap in log-probs", gaps, limits.TOKENS.fp32 * max(1, depth))
