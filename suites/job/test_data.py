"""Files of data as users have them, read by verl's data sets."""

import pytest

from ascend_hil.checks import RankError, RankModule, expect
from ascend_hil.job import task
from ascend_hil.job.record import DENSE, Job
from ascend_hil.job.task import DataFiles
from ascend_hil.lab.batches import outcomes_of

pytestmark = pytest.mark.usefixtures("verl_trains_qwen3_5")
programs = RankModule("suites.job.reading_data")

SUMS = list(task.TRAINING.items())[:4]  # each is longer than the one before
LIMIT = len(task.prompt_for(SUMS[2][0], pictures=False, tools=False))
FILTERED = {"filter_overlong_prompts": True, "max_prompt_length": LIMIT, "filter_overlong_prompts_workers": None}


def prompts(sums, column="prompt"):
    return [{column: [{"role": "user", "content": ask}], "reward_model": {"ground_truth": sum_}} for ask, sum_ in sums]


# Each with how many of the sums it must give.
PROMPTS = {
    **{form: (DataFiles({f"sums.{form}": prompts(SUMS)}), 4) for form in ("json", "jsonl")},
    "two-files": (DataFiles({"first.parquet": prompts(SUMS[:1]), "second.parquet": prompts(SUMS[1:])}), 4),
    "own-column": (DataFiles({"sums.parquet": prompts(SUMS, "ask")}, FILTERED | {"prompt_key": "ask"}), 3),
    "base-model": (DataFiles({"sums.parquet": prompts(SUMS)}, FILTERED, base_model=True), 3),
    "first-samples": (DataFiles({"sums.parquet": prompts(SUMS)}, {"train_max_samples": 2, "shuffle": False}), 2),
}

QUESTION = SUMS[1][0]
MESSAGES = [{"role": role, "content": text} for role, text in task.dialogue_of(QUESTION, Job(()))]
WHOLE = list(zip(*task.dialogue_for(QUESTION, Job(())), strict=True))  # each token, and whether the loss counts it
SYSTEM = [(token, 0) for token in task.turn_of("system", task.TOOL.encode())]
TOOLS = [{"type": "function", "function": {"name": task.TOOL, "parameters": {"required": ["text", "times"]}}}]
KEPT = 20
_FIRST = WHOLE[: sum(len(task.turn_of(each["role"], each["content"].encode())) for each in MESSAGES[:2])]
_ANSWER = _FIRST.index((MESSAGES[1]["content"].encode()[0], 1))
UNTHINKING = [*_FIRST[:_ANSWER], *((token, 1) for token in task.NO_THOUGHTS.encode()), *_FIRST[_ANSWER:]]


def dialogue(row=None, **options):
    return DataFiles({"dialogue.parquet": [row or {"messages": MESSAGES}]}, options, "sft")


DIALOGUES = {
    "tools": (dialogue({"messages": MESSAGES, "tools": TOOLS, "enable_thinking": True}), SYSTEM + WHOLE),
    "no-thinking": (dialogue({"messages": MESSAGES[:2], "enable_thinking": False}), UNTHINKING),
    "own-columns": (dialogue({"chat": MESSAGES, "kit": TOOLS}, messages_key="chat", tools_key="kit"), SYSTEM + WHOLE),
    "padded": (dialogue(pad_mode="right", max_length=len(WHOLE) + 3), WHOLE + [(0, 0)] * 3),
    **{
        f"{name}-cut-{side}": (dialogue(pad_mode=mode, max_length=KEPT, truncation=side), kept)
        for name, mode in (("padded", "right"), ("unpadded", "no_padding"))
        for side, kept in (("left", WHOLE[-KEPT:]), ("right", WHOLE[:KEPT]))
    },
}
# The longest that stays has exactly the greatest length, with its picture's tokens.
_WITH_PICTURE = FILTERED | {"max_prompt_length": len(task.prompt_for(SUMS[2][0], pictures=True, tools=False))}
_PATCH = {"image_patch_size": DENSE.config["vision_config"]["patch_size"]}
PICTURES = {
    form: DataFiles({"sums.parquet": prompts(SUMS)}, _WITH_PICTURE | _PATCH, pictures=form)
    for form in ("path", "bytes", "dict")
}
DEFAULT_PATCH = DataFiles({"sums.parquet": prompts(SUMS)}, _WITH_PICTURE, pictures="path")
CASES = [*(case for case, _ in (PROMPTS | DIALOGUES).values()), *PICTURES.values(), DEFAULT_PATCH]


def rows_of(case, ranks):
    outcome = outcomes_of(ranks, programs.read, CASES)[0][CASES.index(case)]
    if outcome.raised:
        raise RankError(str(outcome.raised), outcome.trace, outcome.raised)
    return outcome.returned


@pytest.mark.parametrize("name", PROMPTS)
def test_prompts_are_those_of_the_files(name, ranks):
    """In their order, with their answers. A prompt of exactly the greatest length stays."""
    case, count = PROMPTS[name]
    assert rows_of(case, ranks) == SUMS[:count]


@pytest.mark.optional("torchvision", "qwen-vl-utils")
@pytest.mark.parametrize("form", PICTURES)
def test_picture_is_read_and_counts_in_its_prompts_length(form, ranks):
    """verl drops a row whose picture it cannot read, and only prints that."""
    rows = rows_of(PICTURES[form], ranks)
    expect(rows == SUMS[:3], f"the data set has {len(rows)} prompts, and 3 fit", kept=len(rows))


@pytest.mark.optional("torchvision", "qwen-vl-utils")
def test_filter_measures_a_picture_as_the_rollout_does(ranks):
    """With verl's defaults. The rollout takes the size of a patch from the model's processor."""
    rows = rows_of(DEFAULT_PATCH, ranks)
    expect(rows == SUMS[:3], f"the filter keeps {len(rows)} prompts, and 3 fit", kept=len(rows))


@pytest.mark.parametrize("name", DIALOGUES)
def test_dialogue_has_its_tokens_and_counts_the_assistants(name, ranks):
    """For SFT. One that is too long loses the side that the config names."""
    case, wanted = DIALOGUES[name]
    [row] = rows_of(case, ranks)
    found = list(zip(*row, strict=True))
    text, is_start = task.text_of(row[0]), found == WHOLE[:KEPT]
    expect(found == wanted, f"the tokens or their mask are wrong in {text!r}", keeps_the_start=is_start)
