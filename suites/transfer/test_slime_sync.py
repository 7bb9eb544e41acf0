"""slime's updaters, from two trainer ranks to two engines, for a Qwen3.5 MoE that is sharded as Megatron shards it."""

from dataclasses import replace
from itertools import groupby, pairwise, product

import pytest

from ascend_hil.integrity import assert_intact, compare, fingerprints
from suites.transfer.launches import by_slime, slime
from suites.transfer.slime_sync import weights
from suites.transfer.slime_sync.jobs import BUFFER_BYTES, Plan, SlimeJob

pytestmark = [pytest.mark.optional("slime"), pytest.mark.usefixtures("slime_checkout"), pytest.mark.devices(2)]

SPLITS = ("tp-ep", "tp-etp", "pp", "dp")
CODECS = list(product(("xor", "overwrite"), ("xxh3-128", "blake3", "adler32")))
STANDARD_CODECS = [("xor", "xxh3-128"), ("overwrite", "blake3"), ("xor", "adler32")]  # each of the five, at least once
EACH_CODEC = pytest.mark.parametrize(
    "codec",
    [codec if codec in STANDARD_CODECS else pytest.param(codec, marks=pytest.mark.level("full")) for codec in CODECS],
    ids="-".join,
)


def delta(name, encoding="xor", checksum="xxh3-128", **options):
    flags = (f"--update-weight-delta-encoding={encoding}", f"--update-weight-delta-checksum={checksum}")
    return SlimeJob(name, "delta", "disk", flags=flags, **options)


COLLECTIVE = SlimeJob("collective", "full", "nccl", steps=(1, 2), reconnects=True)
INT4 = {
    "quant_method": "compressed-tensors",
    "config_groups": {"group_0": {"weights": {"group_size": 32, "symmetric": True}}},
    "ignore": ["re:.*"],  # the packing kernel needs CUDA
}
QUANTIZED = SlimeJob("quantized", "full", "nccl", steps=(1,), quantization=INT4)
FULL = SlimeJob("full", "full", "disk", steps=(1, 2))
TWO_WRITERS = replace(
    FULL, name="two-writers", pulls=False, flags=("--actor-num-gpus-per-node=1", "--actor-num-nodes=2")
)
DELTA = delta("delta", steps=(0, 1, 2))
DELTAS = {codec: delta("-".join(codec), *codec) for codec in CODECS}
FLIPPED = {codec: delta("flipped-" + "-".join(codec), *codec, steps=(0, 1), damage="flipped bit") for codec in CODECS}
MISSING = delta("missing", steps=(0, 1), damage="missing shard")
RESUMED = delta("resumed", steps=(5, 6))
SAME_SHARED = delta("same-shared", steps=(0, 0, 5), shared_dir_of=DELTA.name)
SAME_LOCAL = {
    job.mode: replace(job, name=f"{job.name}-again", steps=(0, 5), local_dir_of=job.name) for job in (FULL, DELTA)
}

EXPERT_SPLITS = ("tp-ep", "tp-etp")
ONE_BUCKET = {
    job.mode: replace(
        job, name=f"{job.name}-one-bucket", steps=steps, flags=(f"--update-weight-buffer-size={1 << 30}",)
    )
    for job, steps in ((FULL, (1,)), (DELTA, (0, 1)))
}

OVER_DISK = {
    split: Plan(split, (FULL, TWO_WRITERS, DELTA, *(ONE_BUCKET.values() if split in EXPERT_SPLITS else ())))
    for split in SPLITS
}
OVER_COLLECTIVE = {split: Plan(split, (COLLECTIVE,)) for split in SPLITS}
UNEQUAL_ENGINES = Plan("tp-ep", (replace(COLLECTIVE, reconnects=False), QUANTIZED, DELTA), engine_sizes=(2, 1))
ERROR_CASES = Plan("tp-ep", (FULL, DELTA, MISSING, RESUMED, SAME_SHARED, *SAME_LOCAL.values()), engine_sizes=(1,))


def plan_with(codec):
    """One launch for the codecs of a level."""
    codecs = [other for other in CODECS if (other in STANDARD_CODECS) == (codec in STANDARD_CODECS)]
    return Plan("tp-ep", tuple(jobs[other] for jobs in (DELTAS, FLIPPED) for other in codecs), engine_sizes=(1,))


def assert_served(syncs):
    __tracebackhide__ = True
    assert syncs and all(sync.engines for sync in syncs), "no engine reports, so there is nothing to compare"
    assert_intact(finding for sync in syncs for engine in sync.engines for finding in engine.findings)


def record_distance(measure, differences):
    """From the wrong weights that a known defect predicts."""
    measure.record("weights unlike the known defect's", len(differences), quantity="distance-from-known-error")


def record_distance_if_wrong(measure, syncs, predicted):
    if wrong := [engine.held for sync in syncs for engine in sync.engines if engine.findings]:
        expected = fingerprints(predicted)
        record_distance(
            measure, [finding for held in wrong for finding in compare(expected, held, ordered=False, tied=())]
        )


def order_of(engine):
    """The engine's calls, with all the buckets of a collective as one."""
    return [call for call, _ in groupby(call for call in engine.calls if not call.startswith("load "))]


@pytest.mark.devices(4)
@pytest.mark.parametrize("split", SPLITS)
def test_slime_full_sync_over_the_collective_is_exact(ranks, split):
    """After each sync, and after a reconnection, both engines hold the trainer's weights. Each is sent once."""
    syncs = by_slime(ranks, OVER_COLLECTIVE[split], COLLECTIVE)
    assert_served(syncs)
    for engine in syncs[0].engines:
        loads = [call.removeprefix("load ") for call in engine.calls if call.startswith("load ")]
        assert sorted(loads) == sorted(weights.at_step(0))


@pytest.mark.devices(4)
def test_slime_keeps_each_bucket_within_its_buffer(ranks):
    """Only a single weight may exceed --update-weight-buffer-size, and buckets are on average over half full."""
    calls = by_slime(ranks, OVER_COLLECTIVE["tp-ep"], COLLECTIVE)[0].engines[0].calls
    sizes = {f"load {name}": source.nbytes for name, source in weights.at_step(0).items()}
    buckets = [[sizes[call] for call in run] for loads, run in groupby(calls, sizes.__contains__) if loads]
    totals = [sum(bucket) for bucket in buckets if len(bucket) > 1 or bucket[0] <= BUFFER_BYTES]
    assert BUFFER_BYTES / 2 < sum(totals) / len(totals) <= max(totals) <= BUFFER_BYTES


@pytest.mark.parametrize("job", [FULL, TWO_WRITERS], ids=["pulled", "two-writers"])
@pytest.mark.parametrize("split", SPLITS)
def test_slime_full_sync_over_disk_is_exact(ranks, split, job):
    """Engines get the trainer's weights from each version, whose files are then removed."""
    syncs = by_slime(ranks, OVER_DISK[split], job)
    assert_served(syncs)
    assert [sync.left_in_shared_dir for sync in syncs] == [[]] * len(job.steps)


@pytest.mark.parametrize("split", SPLITS)
def test_slime_delta_sync_is_exact(ranks, split):
    """Each delta brings both engines to the trainer's weights, however the trainer is split."""
    assert_served(by_slime(ranks, OVER_DISK[split], DELTA))


@EACH_CODEC
def test_slime_delta_sync_is_exact_with_each_encoding_and_checksum(ranks, codec):
    """Over four versions, one of which changes nothing, and with weights that go back to earlier values."""
    syncs = by_slime(ranks, plan_with(codec), DELTAS[codec])
    assert_served(syncs)
    declared = syncs[-1].published.index["metadata"]
    assert (declared["delta_encoding"], declared["checksum_format"]) == codec


@EACH_CODEC
def test_slime_notices_a_flipped_bit(ranks, codec):
    """One wrong bit in a delta makes the engine refuse that version."""
    (engine,) = by_slime(ranks, plan_with(codec), FLIPPED[codec])[-1].engines
    assert "checksum mismatch for 1 tensors" in (engine.refusal or "the engine took it")


@pytest.mark.parametrize("split", SPLITS)
def test_slime_delta_holds_what_changed_and_no_more(ranks, split):
    """A version's index lists the weights that changed, each in the one file that has it, and the metrics agree."""
    total = sum(source.nbytes for source in weights.at_step(0).values())
    for sync, steps in zip(by_slime(ranks, OVER_DISK[split], DELTA)[1:], pairwise(DELTA.steps), strict=True):
        changed, shards = weights.changed_bytes(*steps), sync.published.shards
        assert sorted(name for names in shards.values() for name in names) == sorted(changed)
        assert sync.published.index["weight_map"] == {name: file for file in shards for name in shards[file]}
        assert all(file.endswith(f"-of-{len(shards):05d}.safetensors") for file in shards)
        assert sync.metrics["perf/update_weights_density"] == pytest.approx(sum(changed.values()) / total)
        assert sync.metrics["perf/update_weights_wire_bytes"] == sync.published.nbytes


@pytest.mark.devices(5)
@pytest.mark.parametrize("job", UNEQUAL_ENGINES.jobs, ids=lambda job: job.name)
def test_slime_reaches_every_rank_of_unequal_engines(ranks, job):
    """An engine of two ranks and an engine of one each get every weight on every rank."""
    syncs = by_slime(ranks, UNEQUAL_ENGINES, job)
    assert_served(syncs)
    assert len(syncs[-1].engines) == 3


@pytest.mark.devices(5)
@pytest.mark.parametrize(
    ("plan", "job", "calls"),
    [
        (OVER_COLLECTIVE["pp"], COLLECTIVE, "pause_generation flush_cache update_weights_from_distributed"),
        (UNEQUAL_ENGINES, QUANTIZED, "pause_generation flush_cache restore update_weights_from_distributed quantize"),
        (OVER_DISK["pp"], FULL, "hook pull_weights pause_generation flush_cache update_weights_from_disk"),
        (OVER_DISK["pp"], DELTA, "hook pull_weights pause_generation flush_cache update_weights_from_disk"),
    ],
    ids=["collective", "quantized", "full-disk", "delta"],
)
def test_slime_loads_only_into_a_paused_engine(ranks, plan, job, calls):
    """No request sees half of an update or a cache from before it. The engine then goes on, with the next version."""
    last = by_slime(ranks, plan, job)[-1]
    for engine in last.engines:
        order = [call for call in order_of(engine) if not call.endswith("weights_update_group")]
        assert order == [*calls.split(), "continue_generation"]
        assert engine.version == str(len(job.steps) - (job.mode == "delta"))  # a first delta sync is only a baseline


@pytest.mark.parametrize("job", [FULL, DELTA], ids=["full", "delta"])
def test_slime_runs_the_post_write_hook_on_every_trainer(ranks, job):
    """Where the shared directory is an object store, each trainer must publish its own files."""
    for trainer in (0, 1):
        assert by_slime(ranks, OVER_DISK["pp"], job, trainer)[-1].hooked == ["weight_v000002"]


@pytest.mark.parametrize("mode", ONE_BUCKET)
@pytest.mark.parametrize("split", EXPERT_SPLITS)
def test_slime_grouped_experts_are_right_and_finite(ranks, split, mode):
    """Experts, split by expert or within each, arrive whole when one bucket takes them all, as by default."""
    syncs = by_slime(ranks, OVER_DISK[split], ONE_BUCKET[mode])
    assert_served(syncs)
    assert all(engine.experts_are_finite for engine in syncs[-1].engines)


@pytest.mark.parametrize("matrix", ["linear_fc1", "linear_fc2"])
def test_slime_gathers_stacked_experts(ranks, measure, matrix):
    """Experts that are held as one tensor of three dimensions come back from their shards as they were."""
    findings, _ = ranks.run(slime.gather_stacked_experts, count=2, shared=True)
    if findings[matrix]:
        record_distance(measure, findings[f"{matrix} with the known error"])
    assert_intact(findings[matrix])


def test_slime_waits_for_its_gathers(ranks):
    """Shards that are gathered in the background have arrived before they are joined."""
    assert_intact([finding for findings in ranks.run(slime.gather_in_the_background, count=2) for finding in findings])


def test_slime_waits_for_its_backups(ranks):
    """A backup has reached the host before the host reads it, and has left before the host overwrites it."""
    assert_intact(*ranks.run(slime.back_up_and_restore))


def test_slime_notices_a_missing_shard(ranks, measure):
    """An engine refuses a delta that lacks one of the files in its index."""
    sync = by_slime(ranks, ERROR_CASES, MISSING)[-1]
    (engine,) = sync.engines
    if not engine.refusal:
        before, after = map(weights.at_step, MISSING.steps)
        lost = sync.published.shards[max(sync.published.shards)]
        record_distance_if_wrong(measure, [sync], after | {name: before[name] for name in lost})
        assert_intact(engine.findings)
        pytest.fail("the shard was not needed")


def test_slime_clears_a_reused_shared_directory(ranks):
    """Deltas that an earlier job left in the shared directory do not reach the engines."""
    assert_served(by_slime(ranks, ERROR_CASES, SAME_SHARED))


@pytest.mark.parametrize("mode", SAME_LOCAL)
def test_slime_refreshes_a_reused_local_directory(ranks, measure, mode):
    """A new job on hosts that ran an earlier one serves its own weights."""
    syncs = by_slime(ranks, ERROR_CASES, SAME_LOCAL[mode])
    record_distance_if_wrong(measure, syncs, weights.at_step({"full": FULL, "delta": DELTA}[mode].steps[-1]))
    assert_served(syncs)


@pytest.mark.parametrize("sync", [0, 1], ids=["first-sync", "second-sync"])
def test_slime_serves_the_weights_that_it_resumed_from(ranks, measure, sync):
    """A delta job that resumes at a later step brings its engines from the base checkpoint to that step."""
    syncs = [by_slime(ranks, ERROR_CASES, RESUMED)[sync]]
    record_distance_if_wrong(measure, syncs, weights.at_step(0))
    assert_served(syncs)
