"""The time of `ascend-hil recipe` for a sound FSDP job, as multiples of `python -c "import verl"`."""

import statistics
import tempfile

from tools.bench.suites import baseline, timed

# The choices of verl's examples/grpo_trainer/run_qwen3_5_27b_fsdp.sh that decide what runs, without a rollout.
_WORKERS = """actor.strategy=fsdp2 ref.strategy=fsdp2 actor.use_kl_loss=True actor.ppo_micro_batch_size_per_gpu=1
    actor.fsdp_config.offload_policy=True actor.entropy_from_logits_with_chunking=True rollout.name=hf
    ref.log_prob_micro_batch_size_per_gpu=1 rollout.log_prob_micro_batch_size_per_gpu=1"""
JOB = ["algorithm.adv_estimator=grpo", "trainer.save_freq=5", *(f"actor_rollout_ref.{it}" for it in _WORKERS.split())]
RUNS = {"--static": (["--static"], 2), "a run": ([], 12)}  # each with the greatest ratio that we accept
_TIMES = 3


def _seconds(arguments: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return timed("-m", "ascend_hil", "recipe", "--node=sim", "--like=27B", f"--run-dir={folder}", *arguments, *JOB)[
            0
        ]


def main() -> None:
    baseline()  # warms the page cache
    for name, (arguments, limit) in RUNS.items():
        pairs = [(_seconds(arguments), baseline()) for _ in range(_TIMES)]
        seconds, base = map(statistics.median, zip(*pairs, strict=True))
        print(f"{name}: {seconds:.1f} s / {base:.1f} s = {seconds / base:.1f} (at most {limit})", flush=True)


if __name__ == "__main__":
    main()
