"""Two updates from verl's worker, through its server and its worker extension, into vLLM."""

import pytest

from ascend_hil.rollout.policies import MANY_HEADS, MANY_HEADS_ON_TWO_RANKS, MOE
from ascend_hil.rollout.prompts import CACHE_BLOCK
from ascend_hil.rollout.setups import RolloutSetup, VllmSetup
from ascend_hil.subjects.megatron import MEGATRON
from ascend_hil.training.spec import Lora
from suites.rollout.pairs import PAIRS, setup_of

pytestmark = pytest.mark.optional("vllm", "vllm-ascend")

EP2 = VllmSetup(MOE, tp=2, ep=True)
WIDE_ADAPTER = VllmSetup(MANY_HEADS_ON_TWO_RANKS, lora="adapter", adapter=Lora(rank=16, alpha=24))  # 1.9 MiB
SHARDED_ADAPTER = VllmSetup(MANY_HEADS_ON_TWO_RANKS, tp=2, lora="adapter", sharded_adapter=True)


def case(name, setup, *marks):
    if setup.trainer == "megatron":
        marks = (*marks, pytest.mark.optional(*MEGATRON))
    return pytest.param(setup, id=name, marks=[pytest.mark.devices(setup.engine.tp), *marks])


FULL, HARDWARE = pytest.mark.level("full"), pytest.mark.hardware
AWAKE = case(
    "dense-tp2-shm-awake", RolloutSetup(VllmSetup(tp=2), trainer="fsdp", shared_memory=True, sleep="never"), FULL
)
ASLEEP = case("moe-ep2", RolloutSetup(EP2))  # the one case at level standard: it sleeps as verl chooses
DEEP_SLEEP = case("moe-deep-sleep", RolloutSetup(VllmSetup(MOE), sleep="deep"), FULL)
CASES = [
    AWAKE,
    ASLEEP,
    case("moe-ep2-from-megatron", RolloutSetup(EP2, trainer="megatron"), FULL),
    DEEP_SLEEP,
    case("lora-merged", RolloutSetup(VllmSetup(lora="merged"), bucket_mib=2), FULL),
    case("lora-adapter", RolloutSetup(VllmSetup(MANY_HEADS, lora="adapter"), bucket_mib=16), FULL),
    case("lora-adapter-over-a-bucket", RolloutSetup(WIDE_ADAPTER, bucket_mib=1, sends_base=False), FULL),
    case("dense-deep-sleep", RolloutSetup(sleep="deep"), FULL),
    case("dense-tp2-from-megatron", RolloutSetup(VllmSetup(tp=2), trainer="megatron"), FULL),
    case("moe-tp2-awake", RolloutSetup(VllmSetup(MOE, tp=2), sleep="never"), FULL),
    case("lora-sharded-adapter-tp2", RolloutSetup(SHARDED_ADAPTER, bucket_mib=32), FULL),
    case("dense-graphs", RolloutSetup(VllmSetup(graphs=True)), HARDWARE),
    case("moe-ep2-graphs", RolloutSetup(VllmSetup(MOE, tp=2, ep=True, graphs=True)), HARDWARE),
]
# vllm-ascend refuses to wake or to update with NZ. verl's own update of an engine that stays awake gets past that.
NZ = case("dense-nz-awake", RolloutSetup(VllmSetup(nz=True), sleep="never"), HARDWARE, FULL)
PAIRED = [case("-".join(line.split()), setup_of(line), FULL) for line in PAIRS.lines]


@pytest.mark.parametrize("setup", CASES)
def test_tensors_are_those_of_a_fresh_engine(rollout, setup):
    """After each update, every parameter and buffer has the bits that loading the same weights from disk gives."""
    rollout.holds_fresh_tensors(setup)


@pytest.mark.parametrize("setup", [DEEP_SLEEP])
def test_experts_are_those_of_the_checkpoint(rollout, setup):
    """After each update, the engine's stacked experts have the bits of the trainer's checkpoint."""
    rollout.holds_published_experts(setup)


@pytest.mark.parametrize("setup", [*CASES, NZ])
def test_log_probs_are_those_of_a_fresh_engine(rollout, setup):
    """After each update, the engine answers as one that has loaded the same weights from disk."""
    rollout.answers_as_fresh(setup)


@pytest.mark.parametrize("setup", [*CASES, NZ, *PAIRED])
def test_log_probs_are_those_of_transformers(rollout, setup):
    """After each update, prompt and decoded tokens have plain transformers' log-probs, with an image too."""
    rollout.answers_as_transformers(setup.engine, rollout.updates(setup))


@pytest.mark.parametrize("setup", [AWAKE, ASLEEP])
def test_prefix_cache_serves_only_the_current_weights(rollout, setup):
    """A prompt that was cached before an update is computed again after it, and only then read from the cache."""
    for version, state in rollout.updates(setup).items():
        first, again, *_ = (answer.cached_tokens for answer in state.answers)
        assert (first, again) == (0, CACHE_BLOCK), (
            f"after update {version}, {first} and then {again} tokens were cached"
        )


@pytest.mark.parametrize("setup", [AWAKE, ASLEEP])
def test_engine_sleeps_as_configured(rollout, setup):
    """With free_cache_engine, and only then, the engine leaves the device to the trainer between updates."""
    assert {state.slept for state in rollout.updates(setup).values()} == {setup.sleep != "never"}
