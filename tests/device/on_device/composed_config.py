"""Reading verl's files once, and setting values afterwards, gives the config that Hydra composes in one go."""

import hydra
import pytest
from omegaconf import OmegaConf

from ascend_hil.models.tiny import MOE
from ascend_hil.subjects.verl_adapter.training import composed
from ascend_hil.training.setups import Layout, MegatronSetup
from ascend_hil.training.spec import TrainingSpec


@pytest.mark.parametrize(
    "overrides",
    [["++data.extra={a:1}", "~data.shuffle"], MegatronSetup(Layout(tp=2, ep=2)).overrides(TrainingSpec(MOE))],
)
def test_composed_is_hydras_own_config(overrides):
    composed(overrides).data.train_batch_size = 1  # must not reach the next
    with hydra.initialize_config_module("verl.trainer.config", version_base=None):
        whole = hydra.compose("ppo_trainer", list(overrides))
    assert OmegaConf.to_yaml(composed(overrides)) == OmegaConf.to_yaml(whole)
    assert OmegaConf.is_struct(composed(overrides))
