from ascend_hil.training.cases import megatron
from ascend_hil.training.exports import compare_with_checkpoint

programs = megatron.programs.of("suites.megatron.programs")


@megatron.each_case(
    "dense one-rank | untied 4layers forward_only",
    "dense tp2 | untied 4layers forward_only",
    "dense pp2 | 4layers forward_only",
    "moe one-rank bf16 | 4layers forward_only",
    "moe ep2 | 4layers forward_only",
    "moe tp2 etp2 | 4layers forward_only",
    full=[
        "dense dp2 | 4layers forward_only",
        "dense tp2 without-sp | 4layers forward_only",
        "moe one-rank | 4layers forward_only",
        "moe pp2 | 4layers forward_only",
        "moe tp2 ep2 | 4layers forward_only",
        "moe tp2 pp2 ep2 | 4layers forward_only",
        "moe tp2 pp2 ep2 bf16 | 4layers forward_only",
    ],
)
def test_weights_return_from_megatron_unchanged(trial, measure):
    """From transformers to Megatron and back, every tensor returns once and bit for bit, on every rank."""
    compare_with_checkpoint(measure, trial.spec, trial.run(programs.convert))
