"""What offloading promises. A broken promise changes no result, and ends a large job for lack of memory."""

from ascend_hil.training.cases import fsdp

programs = fsdp.programs.of("suites.fsdp.programs")


@fsdp.each_case(
    "moe fsdp2 2ranks offload | 1step 4rows",
    full=[
        "moe fsdp1 2ranks offload | 1step 4rows",
        "moe fsdp1 2ranks offload hybrid | 1step 4rows",
        "moe fsdp2 2ranks offload_policy | 1step 4rows",
    ],
)
def test_offloaded_model_stays_off_the_device(case, trial, measure):
    """Between calls the device holds no weights, gradients or moments. FSDP2 does not bring them back to export."""
    trial.spec = case.tiny_spec
    shard = 4 * trial.spec.model.parameters / trial.setup.ranks
    for rank, (held, export_peak) in enumerate(trial.run(programs.use_of_memory)):
        if trial.setup.strategy == "fsdp2":  # FSDP1 can only gather on the device
            held["as an export starts"] = export_peak
        for moment, size in held.items():
            name = f"rank {rank}: memory held {moment}"
            measure.at_most_as_simulated(name, size / shard, 0.1, unit="shards", quantity=moment)
