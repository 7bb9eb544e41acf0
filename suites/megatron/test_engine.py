from ascend_hil.training.cases import megatron

programs = megatron.programs.of("suites.megatron.programs")

_CASE = megatron.case_of("dense 4layers stock_betas")


def test_verl_chooses_its_ascend_engine(trial_of, measure):
    """Left to itself, verl takes its MindSpeed engine, with weights and gradients on the NPU and groups on HCCL."""
    (found,) = trial_of(_CASE).run(programs.describe_engine, shared=True)
    measure.observe("engine", found["engine"])
    measure.observe("model classes", ", ".join(found["model"]))  # MindSpeed and its bridge can put in their own
    assert found["engine"] == "MindspeedEngineWithLMHead"
    assert found["devices"] == ["npu:0"]
    assert "hccl" in found["backend"]
