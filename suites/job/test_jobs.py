import pytest

from ascend_hil.ranks import RankModule
from ascend_hil.subjects.features import V1_TRAINER, require_release
from suites.job.cases import JOBS
from suites.job.rows import KNOWN_ERROR

programs = RankModule("suites.job.programs", without=("megatron", "mindspeed"))
auditor = RankModule("suites.job.audit", device=False, without=("verl", "fla", "causal_conv1d", "kernels"))
SECONDS = 900.0  # where ranks do not fork, each of Ray's workers imports verl


@pytest.mark.usefixtures("verl_trains_qwen3_5")
@pytest.mark.parametrize("job", JOBS)
def test_every_stage_of_a_job_is_right(job, ranks, subject, measure):
    """verl's own trainer runs on Ray. From the prompts to each sync, every stage follows from its inputs."""
    require_release(V1_TRAINER, subject.get("verl"))
    [record] = ranks.run(programs.run, job, devices=job.ranks, launchers=1, listens=True, seconds=SECONDS)
    [(readings, met)] = ranks.run(auditor.audit, record)
    for each in readings:
        if each.stage != KNOWN_ERROR:
            measure.at_most(f"step {each.step}, {each.stage}: {each.what}", each.error, each.limit, quantity=each.stage)
        elif met["rejected tokens"]:
            measure.record(f"step {each.step}, if rejected tokens count: {each.what}", each.error, quantity=each.stage)
    if wrong := next((each for each in readings if each.error > each.limit), None):
        measure.observe("first wrong stage", wrong.stage)
    for name in job.must_meet:
        assert met[name], f"the job met no {name}, so its options had no effect"
