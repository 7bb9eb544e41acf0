"""The rank program of a small job on Megatron."""

import dataclasses
from functools import partial
from typing import Any

import mindspeed

from ascend_hil.ranks import Rank
from ascend_hil.stacks.catalogue import SIMULATED_VERSION
from suites.megatron import shards
from suites.recipe.course import Engine, follow
from suites.recipe.findings import Findings, Order


def train(rank: Rank, order: Order) -> Findings:
    left_out: set[str] = set()
    engine = Engine(shards.weights, shards.gradients, None, partial(_leave_out_mindspeeds_options, left_out))
    found = follow(order, engine, rank.folder)
    return dataclasses.replace(found, left_out=tuple(left_out))


def _leave_out_mindspeeds_options(left_out: set[str], engine: Any) -> None:
    """MindSpeed adds hundreds of options to Megatron's. Its stand-in has few, and the bridge would refuse the rest."""
    if getattr(mindspeed, "__version__", None) != SIMULATED_VERSION:
        return
    from megatron.bridge.models.qwen_vl.qwen35_vl_provider import Qwen35VLMoEModelProvider as Provider

    known = {*dir(Provider), *(field.name for field in dataclasses.fields(Provider))}
    options = engine.engine_config.override_transformer_config
    for name in options.keys() - known:
        left_out.add(name)
        del options[name]
