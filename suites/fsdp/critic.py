"""The rank program of the critic on FSDP."""

from ascend_hil.ranks import Rank
from suites.fsdp import delta_rules, shards
from suites.fsdp.setups import Setup
from suites.training.recipe import Recipe
from suites.training.trace import Trace
from suites.training.verl_critic import start_critic, train_one_step


def train(rank: Rank, recipe: Recipe, setup: Setup) -> Trace:
    driver = start_critic(rank.folder, recipe, setup, lambda engine: None)
    if setup.delta_rule != "stock":
        delta_rules.install(driver.critic_wg.job.training_worker.engine.module, setup.delta_rule)
    return train_one_step(driver, recipe, shards.weights, shards.gradients)
