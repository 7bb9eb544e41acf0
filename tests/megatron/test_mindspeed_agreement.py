"""The stand-in for MindSpeed computes, accepts and refuses what the real one does.

.venv runs the table on the stand-in, and .venv-image on the real one.
"""

import contextlib
from pathlib import Path

import pytest
from new_python import WITHOUT_THE_PROJECT, python

from ascend_hil.evidence import Evidence
from ascend_hil.lab.lab import Lab
from ascend_hil.lab.launcher import Ranks
from ascend_hil.lab.settings import Settings
from ascend_hil.models.tiny import TinyModel
from ascend_hil.node.profile import load_profile
from ascend_hil.paths import root
from ascend_hil.ranks.failures import RankError
from ascend_hil.training.cases import megatron
from ascend_hil.training.setups import MegatronSetup
from ascend_hil.training.spec import TrainingSpec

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


def train(ranks, spec, setup):
    return ranks.run(megatron.programs.train, spec, setup, seconds=spec.seconds, compiles=True)


@pytest.mark.parametrize(("precision", "setup", "refusal"), TABLE.values(), ids=TABLE)
def test_a_step_is_taken_or_refused(precision, setup, refusal, ranks):
    spec = TrainingSpec(MOE, optimizer=megatron.optimizer, precision=precision, steps=1, lengths=(9, 13))
    if refusal:
        with pytest.raises(RankError, match=refusal):
            train(ranks, spec, setup)
    else:
        (trace,) = train(ranks, spec, setup)
        assert trace.steps[0].gradients.keys() == MOE.shapes.keys()


def test_stand_in_kernels_and_optimizer_follow_their_definitions(tmp_path):
    (tmp_path / "mindspeed").symlink_to(root() / "mocks" / "site" / "mindspeed")  # without the fake device beside it
    cases = Path(__file__).with_name("stand_in_cases.py")
    variables = {"PYTHONPATH": f"{tmp_path}:{root()}", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = python(*WITHOUT_THE_PROJECT, cases, cwd=tmp_path, **variables)
    assert "5 passed" in done.stdout, done.stdout + done.stderr
