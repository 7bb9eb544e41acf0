from ascend_hil.training.cases import megatron

_JOB = "lora merged 4rows"


@megatron.each_case(f"dense tp2 row_adapters | {_JOB} ppo", full=[f"dense dp2 row_adapters | {_JOB} recompute offload"])
def test_adapters_train_as_in_plain_transformers(case, trial_of, train_with_adapters):
    """Only the adapters get gradients and move, and the export for the rollout is the model with them merged in."""
    train_with_adapters(trial_of(case)).everything()


@megatron.each_case(f"dense stock_layers | {_JOB} 1step", full=[f"moe stock_layers | {_JOB} 1step"])
def test_adapters_need_no_help(case, trial_of, train_with_adapters):
    """With verl's default targets on MindSpeed's own layers, the log-probs are those of the exported model."""
    train_with_adapters(trial_of(case)).tokens(0)
