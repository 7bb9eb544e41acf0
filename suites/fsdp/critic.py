"""The rank program of the critic on FSDP."""

from ascend_hil.checks import Rank
from ascend_hil.training.fsdp import delta_rules, shards
from ascend_hil.training.fsdp.setups import FsdpSetup
from ascend_hil.training.spec import TrainingSpec
from ascend_hil.training.trace import Trace
from ascend_hil.training.verl_critic import start_critic, train_one_step


def train(rank: Rank, spec: TrainingSpec, setup: FsdpSetup) -> Trace:
    driver = start_critic(rank.folder, spec, setup, lambda engine: None)
    if setup.delta_rule != "stock":
        delta_rules.install(driver.critic_wg.job.training_worker.engine.module, setup.delta_rule)
    return train_one_step(driver, spec, shards.weights, shards.gradients)
