import pytest

from ascend_hil.rollout.comparisons import Rollout
from ascend_hil.rollout.policies import FOR_THE_KERNELS
from ascend_hil.rollout.setups import TOYS_BUCKET_MIB, RolloutSetup, VllmSetup
from suites.models.cases import MODELS

pytestmark = [pytest.mark.optional("vllm", "vllm-ascend"), pytest.mark.level("full")]

# The simulated device lacks the operators of latent attention, and of rotary sections that are not interleaved.
SERVED = [info for info in MODELS if not (info.latent_attention or info.has_windowed_vision)]


@pytest.mark.usefixtures("vllm_runs_on_ascend")
@pytest.mark.parametrize("info", SERVED, ids=lambda info: info.name)
def test_log_probs_are_those_of_transformers(info, toy, ranks, subject, measure):
    """After each of two updates from verl's worker, vLLM gives plain transformers' log-probs."""
    engine, rollout = VllmSetup(toy(info, FOR_THE_KERNELS)), Rollout(ranks, subject, measure)
    rollout.answers_as_transformers(engine, rollout.updates(RolloutSetup(engine, bucket_mib=TOYS_BUCKET_MIB)))
