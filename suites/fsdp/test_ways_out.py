"""Where trained weights go: to a saved model, through verl's merger, and to the host and back."""

from ascend_hil.checks import features, require_release
from ascend_hil.training.cases import fsdp
from ascend_hil.training.exports import assert_is_the_trained_model
from ascend_hil.training.setups import ACTOR, ROLLOUT

programs = fsdp.programs.of("suites.fsdp.programs")

HF_MODEL = f"{ACTOR}.checkpoint.save_contents=[hf_model]"
SHARDS = f"{ACTOR}.checkpoint.save_contents=[model]"
SMALL = f"sft padded sdpa rows:9,22,13,7 {ROLLOUT}.name=hf"


@fsdp.each_case(
    f"moe fsdp1 2ranks published | {SMALL} {HF_MODEL}",
    full=[
        f"dense fsdp2 2ranks published offload | {SMALL} {HF_MODEL}",
        f"dense fsdp2 4ranks hybrid untied offload_policy | {SMALL} micro1 {HF_MODEL}",
        f"dense fsdp1 1rank fused | {SMALL} {HF_MODEL}",
        f"dense fsdp1 1rank lora | {SMALL} published {HF_MODEL}",
    ],
)
def test_hf_model_loads_in_plain_transformers(trial, folder):
    """It has every trained tensor and the generation config, and gives the trainer's log-probs."""
    trained = trial.run(trial.programs.train_and_save, folder)
    assert_is_the_trained_model(trial, folder / "huggingface", trained)


@fsdp.each_case(
    f"moe fsdp2 2ranks published | {SMALL} {SHARDS}",
    f"dense fsdp2 2ranks lora | {SMALL} {SHARDS}",
    full=[
        f"dense fsdp1 2ranks | {SMALL} {SHARDS}",
        f"dense fsdp2 4ranks hybrid untied | {SMALL} micro1 {SHARDS}",
        f"moe fsdp1 1rank | {SMALL} {SHARDS}",
    ],
)
def test_merged_checkpoint_loads_in_plain_transformers(trial, folder, ranks):
    """From the ranks' shards, verl.model_merger writes the trained model, with its adapters and generation config."""
    trained = trial.run(trial.programs.train_and_save, folder / "shards")
    ranks.run(trial.programs.run_merger, "fsdp", folder / "shards", folder / "merged", seconds=trial.spec.seconds)
    assert_is_the_trained_model(trial, folder / "merged", trained)


@fsdp.each_case(f"dense fsdp1 2ranks hybrid | {SMALL}", full=[f"dense fsdp2 2ranks | {SMALL}"])
def test_weights_that_are_put_aside_come_back(trial):
    """Decoupled PPO gets old log-probs from an earlier step's weights, and training then goes on unharmed."""
    traces, older = zip(*trial.run(trial.programs.train_around_older_weights), strict=True)
    trial.against_reference(traces).everything()
    trial.against_reference(older).tokens(0, label="log-probs of the older weights")


@fsdp.each_case(full=[f"dense fsdp1 2ranks | {SMALL}"])
def test_forward_pass_uses_the_weights_that_came_back(trial, measure):
    """With verl's default fsdp_size too, no copy of the older weights stays in use."""
    traces, older = zip(*trial.run(trial.programs.train_around_older_weights), strict=True)
    trial.against_reference(older).tokens(0, label="log-probs of the older weights", known_as="older-log-probs")
    comparison = trial.against_reference(traces)
    comparison.weights(0)
    comparison.tokens(1)
    if measure.over_limit():
        with comparison.against_known_error(trial.reference_with_error("stale-root")) as known:
            known.tokens(1)


@fsdp.each_case(f"dense fsdp1 1rank lora | {SMALL}", full=[f"dense fsdp1 1rank | {SMALL}"])
def test_worker_wakes_the_rollout_before_each_update(trial):
    """The weights' memory wakes first and the KV cache's last. With LoRA, the base model goes only once."""
    first = ["load model", "load adapters"] if trial.spec.lora else ["load model"]
    later = ["load adapters"] if trial.spec.lora else ["load model"]
    calls = trial.run(programs.update_a_rollout_twice)[0]
    assert calls == ["wake weights", *first, "wake kv_cache", "wake weights", *later, "wake kv_cache"]


@fsdp.each_case(f"dense fsdp1 1rank | {SMALL}")
def test_ranks_wait_for_each_other_before_memory_or_files_go(trial, subject):
    """The KV cache wakes only once all ranks have freed memory. An old checkpoint goes only once all have saved."""
    require_release(features.CACHE_BARRIER, subject.get("verl"))
    calls = trial.run(programs.calls_around_barriers)[0]
    for step in ("wake kv_cache", "rmtree"):
        assert calls[calls.index(step) - 1] == "barrier", f"no barrier comes just before {step}: {calls}"
