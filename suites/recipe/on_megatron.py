"""The rank program of a small job on Megatron."""

from ascend_hil.ranks import Rank
from suites.megatron import shards
from suites.recipe.course import Engine, follow
from suites.recipe.findings import Findings, Order


def train(rank: Rank, order: Order) -> Findings:
    return follow(order, Engine(shards.weights, shards.gradients, export=None), rank.folder)
