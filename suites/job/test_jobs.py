import pytest

from ascend_hil.checks import require_release
from ascend_hil.job.trial import run_and_audit
from ascend_hil.subjects.features import ROLLOUT_SWITCH, V1_TRAINER, VALUE_HEAD
from ascend_hil.subjects.megatron import require_megatron
from suites.job.cases import JOBS


@pytest.mark.usefixtures("verl_trains_qwen3_5")
@pytest.mark.parametrize("case", JOBS)
def test_every_stage_of_a_job_is_right(case, ranks, subject, measure, request):
    """verl's own trainer runs whole. From the prompts to each sync, every stage follows from its inputs."""
    require_release(V1_TRAINER, subject.get("verl"))
    if any(ROLLOUT_SWITCH.name in option for option in case.overrides):
        require_release(ROLLOUT_SWITCH, subject.get("verl"))
    if any(option.endswith("engine=megatron") for option in case.overrides):
        require_megatron(subject)
    elif "algorithm.adv_estimator=gae" in case.overrides:  # its critic is a model of transformers
        require_release(VALUE_HEAD, subject.get("transformers"))
    if "actor_rollout_ref.rollout.name=vllm" in case.overrides:
        request.getfixturevalue("vllm_runs_on_ascend")
    counts = run_and_audit(case.job, ranks, measure, case.known_error).counts
    if not measure.breaches():
        for name in case.must_see:
            assert counts[name], f"the job met no {name}, so its options had no effect"
