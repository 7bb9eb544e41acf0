"""verl's worker on its Megatron engine, built for a spec. Only ranks import this."""

from pathlib import Path
from typing import Any

from ascend_hil.subjects.verl_adapter.training import compose_ahead
from ascend_hil.training.megatron import shards, workarounds
from ascend_hil.training.megatron.setups import RESUMABLE, MegatronSetup
from ascend_hil.training.setups import ACTOR, override
from ascend_hil.training.spec import TrainingSpec
from ascend_hil.training.verl_steps import Trainer, use_full_fp32
from ascend_hil.training.verl_worker import start_job

ASCEND_ENGINE = "MindspeedEngineWithLMHead"

compose_ahead("model_engine=megatron")


def start_trainer(
    scratch: Path, spec: TrainingSpec, setup: MegatronSetup, loads: tuple[str, ...] = RESUMABLE
) -> Trainer:
    """`loads` is what it takes from a checkpoint."""

    def prepare(engine: Any) -> None:
        chosen = type(engine).__name__
        assert chosen == ASCEND_ENGINE, f"verl chose {chosen}, and not {ASCEND_ENGINE}"
        if spec.precision == "fp32":  # the engine handles it; only the config's validation objects
            use_full_fp32()
            object.__setattr__(engine.engine_config, "dtype", "float32")
        if spec.lora and setup.sized_row_layers:
            workarounds.give_row_layers_their_sizes()

    overrides = [override(f"{ACTOR}.checkpoint.load_contents", loads), *setup.overrides(spec)]
    job = start_job(scratch, spec, overrides, prepare)
    engine = job.training_worker.engine
    if setup.exact_merger_gelu:
        workarounds.use_exact_gelu_in_merger(engine)
    if spec.precision == "fp32" and setup.packed:
        workarounds.use_torch_delta_rule_on_packed_rows(engine)
    if spec.precision == "fp32" and setup.stacked_fp32_experts:
        workarounds.stack_expert_weights()
    return Trainer(job, spec, shards.weights, shards.gradients)
