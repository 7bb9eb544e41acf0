import pytest

from ascend_hil.checks import Mismatch
from ascend_hil.models.families import EXAMPLES
from ascend_hil.models.published import published
from ascend_hil.training.cases import fsdp
from ascend_hil.training.exports import compare_export
from suites.models.cases import MODELS, OF_DEFECTS, for_each

programs = fsdp.programs.of("suites.models.programs")

# Each row is long enough to get a picture, and the longest crosses the delta rule's chunk.
_STEP = "2ranks flash ppo pictures 1step rows:81,45,42,44 stock_kernel"
_PACKED, _PADDED = f"packed | fsdp1 {_STEP}", f"padded | fsdp2 {_STEP}"
# Level standard has the packed case, as verl's defaults do, unless a known defect would hide any other fault there.
_UNPACKED = [info for info in MODELS if info.linear_attention or info.has_windowed_vision]
_OTHERS = [info for info in MODELS if info not in _UNPACKED]
CASES = [
    *for_each(_OTHERS, [*fsdp.cases(_PACKED), *fsdp.cases(_PADDED, level="full")]),
    *for_each(_UNPACKED, fsdp.cases(_PADDED)),
    *for_each(MODELS, fsdp.cases(f"packed bf16 | fsdp2 {_STEP}", level="full"), has_windowed_vision=True),
    *for_each(MODELS, fsdp.cases(f"packed micro1 | fsdp2 {_STEP}", level="full"), linear_attention=True),
]


def launch(case, trial):
    return trial.run(programs.train_and_export, EXAMPLES[case.info.name], shared=True)


@pytest.mark.parametrize("case", CASES)
def test_step_matches_plain_transformers(case, trial):
    """Every token's log-prob and entropy, the loss, every gradient and every new weight are right."""
    trial.against_reference([trace for trace, _, _ in launch(case, trial)]).everything()


@pytest.mark.parametrize("case", CASES)
def test_export_for_rollout_is_the_trained_model(case, trial, measure):
    """Every tensor goes out in transformers' own layout, with its trained value."""
    for rank, (_, export, _) in enumerate(launch(case, trial)):
        wrong = [name for name, it in export.found.items() if it.shape != export.expected.get(name, it).shape]
        if wrong:
            transposed = all(export.found[name].swapaxes(-1, -2).shape == export.expected[name].shape for name in wrong)
            parts = sorted({name.split(".")[-2] for name in wrong})
            raise Mismatch(f"{wrong[0]} is exported in another shape", transposed=transposed, parts=parts)
        compare_export(measure, rank, export)


@pytest.mark.parametrize("case", [each for each in CASES if EXAMPLES[each.values[0].info.name]])
def test_verls_npu_patches_take_effect(case, trial):
    """verl only logs a patch that fails, and the model then runs without the vendor's fused operators."""
    for _, _, unused in launch(case, trial):
        assert not unused, f"training never calls {', '.join(unused)}"


_SMALL = "fsdp2 2ranks flash sft 1step stock_kernel"


@pytest.mark.parametrize(
    "case",
    for_each(
        MODELS, fsdp.cases(f"packed ulysses2 | {_SMALL} 4rows", level="full"), vision=False, linear_attention=False
    ),
)
def test_ulysses_matches_plain_transformers(trial):
    """Two ranks share each row."""
    trial.train_and_compare().everything()


@pytest.mark.parametrize(
    "case",
    for_each(
        MODELS,
        fsdp.cases(
            f"packed | {_SMALL} forward_only 1rank micro4 rows:70,22,37,13",
            f"ulysses2 | {_SMALL} forward_only packed micro1 rows:70,22,37,13",
            level="full",
        ),
        linear_attention=True,
    ),
)
def test_linear_attention_follows_each_sequence(trial, measure):
    """Its state starts anew with each packed sequence, and goes on where Ulysses has cut one."""
    comparison = trial.train_and_compare()
    if trial.setup.ranks == 1:
        comparison.tokens(0, sequences=[0], label="log-probs of the first sequence", known_as="first-sequence")
    comparison.tokens(0)
    if measure.over_limit():
        error = "joined-sequences" if trial.setup.ranks == 1 else "halved-sequences"
        with comparison.against_known_error(trial.reference_with_error(error)) as known:
            known.tokens(0)


@pytest.mark.parametrize(
    "case",
    [
        *for_each(MODELS, fsdp.cases(f"padded | {_SMALL} 4rows", level="full"), vision=True),
        *for_each(
            MODELS, fsdp.cases(f"packed pictures | {_SMALL} rows:81,45,42,44", level="full"), has_windowed_vision=True
        ),
    ],
)
def test_model_with_vision_takes_any_batch(trial):
    """One without a picture, and a packed one in fp32."""
    trial.train_and_compare().everything()


_FUSED = "fused 2ranks flash temperature pictures 1step rows:81,45,42,44 stock_kernel"
_DENSE = [published("Qwen3-8B"), published("Qwen3-VL-8B")]


@pytest.mark.parametrize(
    "case",
    [
        *for_each(_DENSE, fsdp.cases(f"fsdp1 packed | ppo {_FUSED}", f"fsdp1 padded | ppo {_FUSED}", level="full")),
        *for_each(_DENSE, fsdp.cases(f"fsdp2 forward_only | packed {_FUSED}", level="full"), vision=True),
        *for_each(_DENSE, fsdp.cases(f"fsdp1 ulysses2 | packed ppo {_FUSED}", level="full")),
        *for_each(
            MODELS,
            fsdp.cases(f"fsdp1 padded | ppo {_FUSED}", f"fsdp1 packed bf16 | ppo {_FUSED}", level="full"),
            has_windowed_vision=True,
        ),
    ],
)
def test_fused_kernels_match_plain_transformers(trial):
    """verl has one forward pass with use_fused_kernels for models of text, and one for each family with vision."""
    trial.train_and_compare().everything()


@pytest.mark.parametrize(
    "case",
    for_each(
        MODELS,
        fsdp.cases(f"fused | {_SMALL} packed 4rows", level="full"),
        tied=False,
        experts=True,
        softmax_router=True,
        linear_attention=False,
    ),
)
def test_untied_head_gets_the_gradient_of_all_ranks(trial, measure):
    """With use_fused_kernels and FSDP2, log-probs and all gradients are right, the output layer's too."""
    comparison = trial.train_and_compare()
    comparison.tokens(0)
    comparison.gradients(0)
    if measure.over_limit():
        with comparison.against_known_error(trial.reference_with_error("own-head-gradient")) as known:
            known.gradients(0)


@pytest.mark.parametrize(
    "case",
    for_each(
        OF_DEFECTS,
        fsdp.cases(
            *(f"{it} | {_SMALL} {it} 1rank padded forward_only micro1 rows:16,44" for it in ("flash", "sdpa", "eager")),
            level="full",
        ),
    ),
)
def test_attention_keeps_to_its_window(case, trial, measure):
    """Beyond it, a token attends only to the latest ones, or to those that an indexer chooses."""
    comparison = trial.train_and_compare()
    comparison.tokens(0, sequences=[0], label="log-probs inside the window", known_as="inside-the-window")
    comparison.tokens(0, sequences=[1], label="log-probs beyond the window", known_as="beyond-the-window")
    if measure.over_limit():
        error = "sdpa" if case.info.sparse_attention else "no-window"
        with comparison.against_known_error(trial.reference_with_error(error)) as known:
            known.tokens(0)
