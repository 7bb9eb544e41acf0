from ascend_hil.training.cases import CriticCase, megatron


@megatron.each_case(full=["dense untied | ppo 4rows"], kind=CriticCase)
def test_critic_matches_plain_transformers(trial):
    """Every token's value, the reported loss and every gradient are those of a linear head on the plain model."""
    trial.check_critic()
