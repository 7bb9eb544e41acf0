"""One table of what MindSpeed takes and refuses. .venv runs it on the stand-in, and .venv-image on the real one."""

import contextlib

import pytest

from ascend_hil.evidence import Evidence
from ascend_hil.lab.lab import Lab
from ascend_hil.lab.launcher import Ranks
from ascend_hil.lab.settings import Settings
from ascend_hil.models.tiny import TinyModel
from ascend_hil.node.profile import load_profile
from ascend_hil.ranks.failures import RankError
from ascend_hil.training.megatron.setups import MegatronSetup
from suites.megatron.cases import recipe_for, train

pytestmark = pytest.mark.slow

MOE = TinyModel(experts=4, layers=2, attention_interval=2)
ACCEPTED = None
TABLE = {
    "fp32": ("fp32", MegatronSetup(), ACCEPTED),
    "bf16": ("bf16", MegatronSetup(), ACCEPTED),
    "fp32-in-the-delta-rule": (
        "fp32",
        MegatronSetup(left_out=("deterministic_mode",)),
        "ValueError: .* not support float32",
    ),
    "fp32-in-the-weight-gradient": (
        "fp32",
        MegatronSetup(left_out=("gradient_accumulation_fusion",)),
        "npu_matmul_add_fp32: x must be one of",
    ),
    "fp32-experts-as-a-list": (
        "fp32",
        MegatronSetup(stacked_fp32_experts=False),
        "npu_grouped_matmul: float32 takes only",
    ),
    "no-use_flash_attn": (
        "fp32",
        MegatronSetup(left_out=("use_flash_attn",)),
        "RuntimeError: Please set micro_batch_size",
    ),
    "no-moe_permute_fusion": (
        "fp32",
        MegatronSetup(left_out=("moe_permute_fusion",)),
        r"TypeError: Module.__init__\(\)",
    ),
    "moe_permute_fusion-off": ("fp32", MegatronSetup(transformer_options={"moe_permute_fusion": False}), ACCEPTED),
}


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    (folder / "logs").mkdir()
    with contextlib.closing(Lab(Settings(), [load_profile("a2")])) as lab:
        yield Ranks(lab, "a2", Evidence(folder, "table"), most_devices=1)


@pytest.mark.parametrize(("precision", "setup", "refusal"), TABLE.values(), ids=TABLE)
def test_a_step_is_taken_or_refused(precision, setup, refusal, ranks):
    spec = recipe_for(MOE, precision=precision, steps=1, lengths=(9, 13))
    if refusal:
        with pytest.raises(RankError, match=refusal):
            train(ranks, spec, setup)
    else:
        (trace,) = train(ranks, spec, setup)
        assert trace.steps[0].gradients.keys() == MOE.shapes.keys()
