from suites.megatron.cases import programs, recipe_for
from suites.megatron.setups import Setup
from suites.training.models import DENSE


def test_verl_chooses_its_ascend_engine(ranks, measure):
    """Left to itself, verl takes its MindSpeed engine, with weights and gradients on the NPU and groups on HCCL."""
    (found,) = ranks.run(programs.describe_engine, recipe_for(DENSE), Setup(betas_as_overrides=False), shared=True)
    measure.observe("engine", found["engine"])
    assert found["engine"] == "MindspeedEngineWithLMHead"
    assert found["devices"] == ["npu:0"]
    assert "hccl" in found["backend"]
