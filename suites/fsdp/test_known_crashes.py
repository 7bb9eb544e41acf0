"""Options that work alone and crash together. The pairs of test_training.py leave these out, and are their siblings."""

from ascend_hil.training.cases import fsdp

_MICRO_BATCHES = "padded sdpa sft 1step 4rows micro1"


@fsdp.each_case(f"dense fsdp1 1rank lora offload_activations | recompute {_MICRO_BATCHES}")
def test_activations_can_be_offloaded_beside_a_frozen_vision_tower(trial):
    """With LoRA on the language model and offloaded activations, every micro-batch trains as in plain transformers."""
    trial.train_and_compare().everything()


@fsdp.each_case(f"dense fsdp1 1rank offload_activations | {_MICRO_BATCHES}")
def test_activations_can_be_offloaded_without_recomputation(trial):
    """With gradient checkpointing off, every activation goes to the host and comes back in its own shape."""
    trial.train_and_compare().everything()


@fsdp.each_case(full=[f"dense fsdp1 1rank orig_params late_sync bf16 | {_MICRO_BATCHES}"])
def test_tied_head_accumulates_gradients_on_one_rank(case, trial):
    """With FSDP1's original parameters and a late reduction in bf16, a tied model trains as in plain transformers."""
    trial.spec = case.tiny_spec  # a checkpoint of yours may be untied
    trial.train_and_compare().everything()
