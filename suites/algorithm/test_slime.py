"""slime's advantages and losses, with the batch split by data, context and tensor parallelism."""

import pytest

from ascend_hil.checks import RankModule
from ascend_hil.subjects.requirements import require_slime
from suites.algorithm import slime_cases as cases
from suites.algorithm.questions import compare

programs = RankModule("suites.algorithm.slime_programs", without=("megatron", "mindspeed"))
pytestmark = pytest.mark.optional("slime")


def layouts(*names):
    """With the large ones at level full."""
    levels = [("standard", {name: cases.LAYOUTS[name] for name in names}), ("full", cases.LARGE_LAYOUTS)]
    each = [
        pytest.param(layout, id=name, marks=[pytest.mark.level(level), pytest.mark.devices(layout.ranks)])
        for level, chosen in levels
        for name, layout in chosen.items()
    ]
    return pytest.mark.parametrize("layout", each)


@pytest.fixture
def ask(ranks, subject):
    require_slime(subject)
    return lambda program, layout, *arguments: ranks.run(
        program, layout, *arguments, count=layout.ranks, shared=True, compiles=True
    )[0]


@pytest.mark.parametrize("name", cases.ADVANTAGES)
@layouts("dp2", "cp2")
def test_slime_advantages_follow_their_formula(ask, layout, name, measure):
    """Every counted token's advantage and return is that of the whole batch, however the ranks divide it."""
    args, found = ask(programs.advantages, layout, cases.ADVANTAGES)[name]
    compare(measure, found, cases.expected_advantages(cases.responses(), args))


@pytest.mark.devices(2)
def test_slime_rewards_the_last_token_of_a_short_sequence(ask, measure):
    """Under context parallelism, the last of a short sequence's chunks can be padding alone."""
    args, found = ask(programs.advantages, cases.LAYOUTS["cp2"], {"ppo": cases.ADVANTAGES["ppo"]}, True)["ppo"]
    compare(measure, found, cases.expected_advantages(cases.responses(short=True), args))


@pytest.mark.parametrize("name", cases.LOSSES)
@layouts(*cases.LAYOUTS)
def test_slime_loss_follows_its_formula(ask, layout, name, measure):
    """Packed in uneven micro-batches, the loss and its gradient at every logit are those of the whole batch."""
    args, found = ask(programs.losses, layout, cases.LOSSES)[name]
    compare(measure, found, cases.expected_loss(cases.policy(args.rollout_temperature), args))
