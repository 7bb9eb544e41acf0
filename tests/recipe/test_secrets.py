"""A secret under any key, of any type and in any form of input, goes no further than the reading of the job."""

import json
import os
import shlex
from unittest.mock import patch

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from recipe_samples import ACTOR, CONFIGS, MODEL, ROLLOUT, SOUND, job_of, passed_run, read_job, request_of

from ascend_hil.errors import HilError
from ascend_hil.recipe import acceptance
from ascend_hil.recipe.answer import answer_from, screen
from ascend_hil.recipe.job import VARIABLES, composed, flattened, plain, spelt
from ascend_hil.recipe.reading import read
from ascend_hil.recipe.values import without_secrets
from ascend_hil.record.store import format_run

TEXT, NUMBER = "q8Zr2LmX9vTk", 739164825073
VALUES = [
    *(TEXT, NUMBER, [TEXT, "a"], [[NUMBER]], {"name": TEXT}, {"a": {"b": [NUMBER]}}, {TEXT: 1}, {"a": {TEXT: True}}),
    *(f"https://judge.example/v1?key={TEXT}", f"/models/{TEXT}", f"1;{TEXT}", f"expandable_segments:True;{TEXT}"),
    *("${oc.env:JUDGE}", "${trainer.project_name}", f"${{oc.env:UNSET,{TEXT}}}", f"a${TEXT}", f"${{X:-{TEXT}}}"),
]
DEFAULTS = job_of().defaults
NEW_KEYS = [
    f"{section}{name}"
    for section in (
        *("", "data.", f"{ROLLOUT}.", f"{ROLLOUT}.engine_kwargs.vllm.", f"{ACTOR}.", f"{MODEL}.override_config."),
        *(f"{ACTOR}.optim.override_optimizer_config.", f"{ACTOR}.fsdp_config.mixed_precision.", VARIABLES),
    )
    for name in ("judge", "api_keys", "param_dtype", "VLLM_ASCEND_ENABLE_NZ", "PYTORCH_NPU_ALLOC_CONF")
]
TEXT_KEYS = sorted(
    key for key, value in DEFAULTS.items() if not isinstance(value, int | float) and "profiler" not in key
)
keys = st.sampled_from(sorted(DEFAULTS)) | st.sampled_from(TEXT_KEYS) | st.sampled_from(NEW_KEYS)
WHOLE = plain(composed(CONFIGS, "ppo_trainer", [*SOUND, f"trainer.project_name={TEXT}"]))


def as_overrides(key, value):
    return {"text": json.dumps([*SOUND, f"trainer.project_name={TEXT}", f"++{key}={spelt(value)}"])}


def as_command(key, value):
    return {"text": f"python -m verl.trainer.main_ppo {shlex.join(json.loads(as_overrides(key, value)['text']))}"}


def as_config(key, value):
    config = json.loads(json.dumps(WHOLE))
    *parents, name = key.split(".")
    table = config
    for parent in parents:
        table[parent] = table = table.get(parent) if isinstance(table.get(parent), dict) else {}
    table[name] = value
    return {"text": json.dumps(config)}


def all_that_leaves(**source):
    """What verl and the ranks get, and what is stored or printed."""
    try:
        request = request_of(**source)
        found = read(request, 4, simulated=True)
    except HilError as error:
        return str(error)
    parts = [request, request.arguments(), acceptance.question(request.job), found]
    if found.plan:
        parts += [format_run(run := passed_run(found)), screen(answer_from(run, CONFIGS))]
    return str(parts)


@settings(max_examples=120)
@given(keys, st.sampled_from(VALUES), st.sampled_from([as_overrides, as_command, as_config]))
def test_secret_under_any_key_is_in_nothing_that_leaves(key, value, form):
    with patch.dict(os.environ, JUDGE=TEXT):
        text = all_that_leaves(**form(key, value))
    assert TEXT not in text and str(NUMBER) not in text


@pytest.mark.parametrize("value", VALUES, ids=str)
def test_every_key_withholds_a_secret_or_refuses_it(value):
    """The quick half of the property above, for all keys."""
    bare = job_of()
    for key in (*DEFAULTS, *NEW_KEYS):
        try:
            left = without_secrets(bare.with_settings(dict(flattened({key: value}))), {}).settings
        except HilError as error:
            left = error
        assert TEXT not in str(left) and str(NUMBER) not in str(left), key


@pytest.mark.parametrize(
    "text",
    [
        f"{ROLLOUT}.judge={TEXT} (",
        f"+{ROLLOUT}.judge = {TEXT} more",
        f"trainer:\n  project_name: {TEXT}: a\n",
        f"trainer:\n  project_name: ${{{TEXT}\n",
        f'{{"trainer": {{"project_name": {TEXT}}}}}',
        f"+trainer.project_name={TEXT}",
        f"python -m verl.trainer.main_ppo trainer.nnodes=1 --key {TEXT}",
        f"export KEY={TEXT}",
        yaml.safe_dump([f"trainer.project_name: {TEXT}"]),
    ],
)
def test_refusal_does_not_quote_a_value(text):
    with pytest.raises(HilError) as raised:
        job_of(text=text)
    assert TEXT not in str(raised.value)


def test_the_stored_command_asks_the_same_again():
    more = [f"+{ROLLOUT}.judge={TEXT}", f"{MODEL}.path=/models/mine", f"{ACTOR}.optim.betas=[0.9,0.95]"]
    first = request_of(*SOUND, *more, f"++{VARIABLES}KEY={TEXT}", f"~{ACTOR}.ppo_epochs")
    like, trainer, *overrides = first.arguments()
    assert (like, trainer) == ("--like=Qwen3.5-27B", "--trainer=ppo")
    again, before = read_job(*overrides), read(first, 4, simulated=True)
    assert (again.question, again.reading) == (before.question, before.reading)
