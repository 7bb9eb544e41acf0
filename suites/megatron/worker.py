"""verl's TrainingWorker on its Megatron engine, built for a recipe. Only ranks import this."""

from pathlib import Path
from types import SimpleNamespace

from verl.trainer.config import CheckpointConfig
from verl.workers.config import HFModelConfig, McoreEngineConfig, McoreOptimizerConfig, TrainingWorkerConfig
from verl.workers.engine_workers import TrainingWorker

from ascend_hil.subjects.verl_adapter.training import configured
from suites.megatron import shards, workarounds
from suites.megatron.setups import RESUMABLE, Setup
from suites.training.recipe import Recipe
from suites.training.verl_steps import Trainer, use_full_fp32

ASCEND_ENGINE = "MindspeedEngineWithLMHead"


def start_trainer(scratch: Path, recipe: Recipe, setup: Setup, loads: tuple[str, ...] = RESUMABLE) -> Trainer:
    """`loads` is what it takes from a checkpoint."""
    worker = TrainingWorker(
        TrainingWorkerConfig(
            model_type="language_model",
            model_config=_model_config(recipe.model.folder(scratch), setup),
            engine_config=_engine_config(recipe, setup),
            optimizer_config=_optimizer_config(recipe, setup),
            checkpoint_config=CheckpointConfig(save_contents=list(RESUMABLE), load_contents=list(loads)),
        )
    )
    chosen = type(worker.engine).__name__
    assert chosen == ASCEND_ENGINE, f"verl chose {chosen}, and not {ASCEND_ENGINE}"
    worker.reset()
    if setup.exact_merger_gelu:
        workarounds.use_exact_gelu_in_merger(worker.engine)
    if recipe.precision == "fp32" and setup.packed:
        workarounds.use_torch_delta_rule_on_packed_rows(worker.engine)
    if recipe.precision == "fp32" and setup.stacked_fp32_experts:
        workarounds.stack_expert_weights()
    flags = {"calculate_entropy": True, "calculate_sum_pi_squared": True}
    return Trainer(worker, recipe, shards.weights, shards.gradients, flags)


class _PaddingOnlyTokenizer(SimpleNamespace):
    """The checks make their own tokens, so the tiny models have no vocabulary."""

    pad_token_id = 0

    def save_pretrained(self, folder: str) -> None:
        Path(folder).mkdir(parents=True, exist_ok=True)


def _model_config(folder: Path, setup: Setup) -> HFModelConfig:
    config = HFModelConfig(path=str(folder), load_tokenizer=False, use_remove_padding=setup.packed)
    config.tokenizer = _PaddingOnlyTokenizer()
    return config


def _engine_config(recipe: Recipe, setup: Setup) -> McoreEngineConfig:
    layout = setup.layout
    config = configured(
        McoreEngineConfig,
        use_mbridge=True,
        vanilla_mbridge=False,  # megatron-bridge, as Qwen3.5 on Ascend requires
        forward_only=not recipe.trains,
        tensor_model_parallel_size=layout.tp,
        pipeline_model_parallel_size=layout.pp,
        virtual_pipeline_model_parallel_size=layout.virtual_stages,
        expert_model_parallel_size=layout.ep,
        expert_tensor_parallel_size=layout.etp,
        sequence_parallel=layout.sequence_parallel,
        use_remove_padding=setup.packed,
        override_transformer_config=setup.transformer_overrides(recipe.precision),
        **setup.engine_fields,
    )
    if recipe.precision == "fp32":
        use_full_fp32()
        object.__setattr__(config, "dtype", "float32")  # the engine handles it; only the config's validation objects
    return config


def _optimizer_config(recipe: Recipe, setup: Setup) -> McoreOptimizerConfig:
    adam = recipe.optimizer
    betas = {"adam_beta1": adam.betas[0], "adam_beta2": adam.betas[1]} if setup.betas_as_overrides else {}
    return McoreOptimizerConfig(
        lr=recipe.learning_rate,
        min_lr=recipe.learning_rate * adam.floor,
        betas=adam.betas,
        weight_decay=adam.weight_decay,
        clip_grad=adam.clip,
        lr_decay_style=adam.schedule,
        lr_warmup_steps_ratio=adam.warm_up_steps / adam.total_steps,
        total_training_steps=adam.total_steps,
        use_checkpoint_opt_param_scheduler=True,
        override_optimizer_config={"adam_eps": adam.epsilon, **betas, **setup.optimizer_options},
    )
