"""verl's worker on its Megatron engine, built for a recipe. Only ranks import this."""

from pathlib import Path
from typing import Any

from ascend_hil.subjects.verl_adapter.training import compose_ahead
from suites.megatron import shards, workarounds
from suites.megatron.setups import RESUMABLE, Setup
from suites.training.recipe import Recipe
from suites.training.setups import ACTOR, override
from suites.training.verl_job import start_job
from suites.training.verl_steps import Trainer, use_full_fp32

ASCEND_ENGINE = "MindspeedEngineWithLMHead"

compose_ahead("model_engine=megatron")


def start_trainer(scratch: Path, recipe: Recipe, setup: Setup, loads: tuple[str, ...] = RESUMABLE) -> Trainer:
    """`loads` is what it takes from a checkpoint."""

    def prepare(engine: Any) -> None:
        chosen = type(engine).__name__
        assert chosen == ASCEND_ENGINE, f"verl chose {chosen}, and not {ASCEND_ENGINE}"
        if recipe.precision == "fp32":  # the engine handles it; only the config's validation objects
            use_full_fp32()
            object.__setattr__(engine.engine_config, "dtype", "float32")
        if recipe.lora and setup.sized_row_layers:
            workarounds.give_row_layers_their_sizes()

    overrides = [override(f"{ACTOR}.checkpoint.load_contents", loads), *setup.overrides(recipe)]
    job = start_job(scratch, recipe, overrides, prepare)
    engine = job.training_worker.engine
    if setup.exact_merger_gelu:
        workarounds.use_exact_gelu_in_merger(engine)
    if recipe.precision == "fp32" and setup.packed:
        workarounds.use_torch_delta_rule_on_packed_rows(engine)
    if recipe.precision == "fp32" and setup.stacked_fp32_experts:
        workarounds.stack_expert_weights()
    return Trainer(job, recipe, shards.weights, shards.gradients)
