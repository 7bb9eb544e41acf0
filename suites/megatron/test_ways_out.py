"""Where trained weights go: to a saved model, through verl's merger, and to the host and back."""

from ascend_hil.training.cases import megatron
from ascend_hil.training.exports import assert_is_the_trained_model
from ascend_hil.training.setups import ACTOR

programs = megatron.programs.of("suites.megatron.programs")

HF_MODEL = f"sft rows:9,22,13,7 {ACTOR}.checkpoint.save_contents=[hf_model]"
LENIENT = f"{ACTOR}.checkpoint.strict=False"  # as in verl's recipes for Qwen3.5


def saved_hf_model(folder):
    """Its place differs between releases."""
    (found,) = folder.rglob("huggingface")
    return found


@megatron.each_case(
    f"dense published | {HF_MODEL} {LENIENT}",
    full=[f"moe tp2 ep2 published offload | {HF_MODEL} {LENIENT}", f"dense pp2 | {HF_MODEL}"],
)
def test_hf_model_loads_in_plain_transformers(trial, folder):
    """It has every trained tensor and the generation config, and gives the trainer's log-probs."""
    trained = trial.run(trial.programs.train_and_save, folder)
    assert_is_the_trained_model(trial, saved_hf_model(folder), trained)


@megatron.each_case(f"dense published | {HF_MODEL}")
def test_hf_model_keeps_the_shards_that_held_an_untrained_mtp_head(trial, folder):
    """With verl's defaults, MTP is off and the save is strict. The rest of the model is saved all the same."""
    trained = trial.run(trial.programs.train_and_save, folder)
    assert_is_the_trained_model(trial, saved_hf_model(folder), trained)


@megatron.each_case(full=[f"dense | {HF_MODEL} {ACTOR}.checkpoint.save_contents=[model,hf_model]"])
def test_merged_checkpoint_loads_in_plain_transformers(trial, folder, ranks):
    """From a distributed checkpoint, verl.model_merger writes the trained model."""
    trained = trial.run(programs.save_distributed, folder / "shards")
    ranks.run(trial.programs.run_merger, "megatron", folder / "shards", folder / "merged", seconds=trial.spec.seconds)
    assert_is_the_trained_model(trial, folder / "merged", trained)


@megatron.each_case("dense offload | sft rows:9,22,13,7", full=["moe ep2 dp2 | sft rows:9,22,13,7"])
def test_weights_that_are_put_aside_come_back(trial):
    """Decoupled PPO gets old log-probs from an earlier step's weights, and training then goes on unharmed."""
    traces, older = zip(*trial.run(trial.programs.train_around_older_weights), strict=True)
    trial.against_reference(traces).everything()
    trial.against_reference(older).tokens(0, label="log-probs of the older weights")
