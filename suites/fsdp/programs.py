"""The rank programs of the FSDP checks."""

# verl imports these when it builds an engine. Here, ranks that are forked pay for them once.
import verl.models.transformers.npu_patch
import verl.models.transformers.qwen3_5  # noqa: F401

from ascend_hil.ranks import Rank
from suites.fsdp.setups import Setup
from suites.fsdp.worker import start_trainer
from suites.training.recipe import Recipe
from suites.training.trace import Trace


def train(rank: Rank, recipe: Recipe, setup: Setup) -> Trace:
    return start_trainer(rank.folder, recipe, setup).run()
