import numpy as np

from ascend_hil.checks import Place
from ascend_hil.training import limits
from ascend_hil.training.cases import fsdp, megatron
from ascend_hil.training.setups import SDPA, FsdpSetup
from ascend_hil.training.trace import LOG_PROBS

_FORWARD = "4layers 1step 4rows forward_only temperature"


def _log_probs(traces):
    return {index: row for trace in traces for index, row in trace.steps[0].tokens.get(LOG_PROBS, {}).items()}


@megatron.each_case(f"dense | {_FORWARD}", f"moe | {_FORWARD}", full=[f"moe tp2 ep2 | {_FORWARD}"])
def test_megatron_and_fsdp_give_the_same_log_probs(trial, ranks, measure):
    """For the same weights and batch, verl's two engines agree on every token."""
    spec, count = trial.spec, trial.setup.ranks
    ours = _log_probs(trial.run(trial.programs.train))
    sharded = FsdpSetup(ranks=count, attention=SDPA)
    theirs = _log_probs(ranks.run(fsdp.programs.train, spec, sharded, count=count, seconds=spec.seconds))
    assert sorted(ours) == sorted(theirs) == list(range(len(spec.lengths)))
    gaps = {
        Place(sequence=index, token=token): gap
        for index in ours
        for token, gap in enumerate(np.abs(ours[index] - theirs[index]).tolist())
    }
    measure.each_at_most("gap in log-probs", gaps, limits.TOKENS.in_fp32(spec.model.info.layers))
