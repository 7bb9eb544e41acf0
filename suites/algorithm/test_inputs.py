from ascend_hil.checks import expect
from ascend_hil.training.setups import ACTOR, MODEL, ROLLOUT
from suites.algorithm.cases import AlgorithmCase
from suites.algorithm.questions import asks

JOB = {
    "algorithm.adv_estimator": "grpo",
    "data.train_batch_size": 4,
    "data.shuffle": False,
    "trainer.n_gpus_per_node": 1,
    f"{ACTOR}.ppo_mini_batch_size": 4,
    f"{MODEL}.custom_chat_template": "ask {{ messages[0].content }}",
}
LOADERS = {
    "default": AlgorithmCase(JOB, since="0.9.0"),
    "gen-batch": AlgorithmCase(JOB | {"data.gen_batch_size": 6}, since="0.9.0"),
}

CALL = "<tool_call>\n<function=add>\n<parameter=left>\none\n</parameter>\n</function>\n</tool_call>\n"
TURNS = {
    "whole": CALL,
    "then-cut-in-a-name": CALL + "<tool_call>\n<function=ad",
    "then-cut-in-a-parameter": CALL + "<tool_call>\n<function=add>\n<parameter=le",
}

# By name: the type that the tool declares, what the model writes, and what the tool must get.
ARGUMENTS = {
    "string": ("string", "12", "12"),
    "integer": ("integer", "12", 12),
    "number": ("number", "1.5", 1.5),
    "boolean": ("boolean", "True", True),
    "object": ("object", '{"sure": true}', {"sure": True}),
    "array": ("array", "[1, 'two']", [1, "two"]),
    "not-a-number": ("integer", "one", "one"),
    "expression": ("array", "list(range(3))", "list(range(3))"),
}
RESPONSE = {"prompt_ids": [5, 6], "response_ids": [7, 8, 9], "response_mask": [1, 0, 1], "reward_score": 0.5}
RESPONSES = {"plain": RESPONSE, "extra-fields": RESPONSE | {"extra_fields": {"turns": 2}}}


@asks("prompt batches", LOADERS)
def test_trainer_gets_whole_batches_of_prompts_as_configured(case, found):
    """From verl's entry point: the batch size, and the chat template that the workers have too."""
    size = case.options.get("data.gen_batch_size", case.options["data.train_batch_size"])
    assert found == [[f"ask {start + row}" for row in range(size)] for start in range(0, 12, size)]


@asks("resumed response", {"once": AlgorithmCase({f"{ROLLOUT}.response_length": 8}, since="0.9.0")})
def test_interrupted_response_goes_on_and_keeps_its_length_limit(found):
    """A response that a weight update interrupts is resumed after its last token, with what is left of its budget."""
    assert found == list(range(1, 9))


@asks(
    "resumed response",
    {"off": AlgorithmCase({f"{ROLLOUT}.response_length": 8, "async_training.partial_rollout": False}, since="0.9.0")},
)
def test_interrupted_response_ends_without_partial_rollout(found):
    """It keeps the tokens that it had."""
    assert found == [1, 2, 3]


@asks("tool calls", {"": AlgorithmCase()}, TURNS)
def test_complete_tool_call_is_found_in_a_turn(found):
    """In Qwen3.5's format, also where the length limit cuts off a later call."""
    expect(found[:1] == [("add", {"left": "one"})], f"the calls are {found}", calls=len(found))


@asks(
    "typed tool call",
    {"": AlgorithmCase(since="0.9.0")},
    {name: (CALL.replace("one", text), kind) for name, (kind, text, _) in ARGUMENTS.items()},
)
def test_argument_of_a_tool_has_its_declared_type(question, found):
    """What is no literal stays text: nothing that the model writes is run."""
    [(call, kind)] = question.arguments
    [wanted] = (value for own, text, value in ARGUMENTS.values() if (CALL.replace("one", text), own) == (call, kind))
    assert found == [("add", {"left": wanted})]


@asks("stored response", {"": AlgorithmCase(since="0.8.0")}, RESPONSES)
def test_agent_loops_response_is_stored_with_its_score_on_the_last_token(found):
    """Its tokens and its mask are unchanged."""
    assert found == {"prompts": [5, 6], "responses": [7, 8, 9], "response_mask": [1, 0, 1], "rm_scores": [0, 0, 0.5]}
