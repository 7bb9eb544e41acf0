"""The rank program of a small job on FSDP."""

import verl.workers.engine  # noqa: F401  (first, as in a job: transformers caches what it then sees of the device)

from ascend_hil.ranks import Rank
from suites.fsdp import exports, shards
from suites.fsdp.worker import seed_adapters_once_built
from suites.recipe.course import Engine, follow
from suites.recipe.findings import Findings, Order


def train(rank: Rank, order: Order) -> Findings:
    return follow(
        order, Engine(shards.weights, shards.gradients, exports.for_rollout, seed_adapters_once_built), rank.folder
    )
