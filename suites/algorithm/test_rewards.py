from suites.algorithm.cases import AlgorithmCase
from suites.algorithm.questions import asks

_PENALTY = {"enable": True, "len": 4, "penalty_factor": 0.5, "log": True}
_OVERLONG = {"max_resp_len": 8, "overlong_buffer_cfg": _PENALTY}


def manager(name, **options):
    return AlgorithmCase({"reward.reward_manager.name": name, "reward.reward_kwargs": options}, since="0.8.0")


MANAGERS = {
    **{name: manager(name) for name in ("naive", "dapo", "gdpo", "rate_limited")},
    "dapo-penalty-off": manager("dapo", overlong_buffer_cfg=_PENALTY | {"enable": False}),
}
PENALISING = {
    "dapo": manager("dapo", **_OVERLONG),
    # The keys of earlier releases, which many scripts have. Not every entry point moves them: see the job area.
    "dapo-older-keys": AlgorithmCase(
        {"reward_model.reward_manager": "dapo", "reward_model.reward_kwargs": _OVERLONG}, since="0.8.0"
    ),
}
RESPONSES = {"empty": "", "short": "abc", "longer": "abcdef", "longest": "abcdefgh"}


@asks("described reward", MANAGERS, RESPONSES)
def test_reward_function_gets_the_response_and_gives_the_reward(question, found):
    """It gets the text without padding, the row's answer and extra fields, and the config's arguments."""
    [response] = question.arguments
    assert found == {"reward": len(response) + 0.5, "given": f"{response} truth 7"}


@asks("counted reward", MANAGERS, {"": "abc"})
def test_reward_function_may_be_asynchronous_and_return_a_number(found):
    """That number is the reward."""
    assert found["reward"] == 3.5


@asks("described reward", PENALISING, RESPONSES)
def test_overlong_penalty_grows_through_its_buffer(question, found):
    """From nothing at the buffer's start to the whole factor at the greatest length (arXiv:2503.14476)."""
    length = len(question.arguments[0])
    assert found["reward"] == length + 0.5 - max(length - 4, 0) / 4 * 0.5
