"""However a recipe is pasted, it is the same job."""

import json
import pprint
import shlex
from string import ascii_lowercase

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf
from recipe_samples import ACTOR, CONFIGS, MODEL, ON_MEGATRON, ROLLOUT, SOUND, job_of

from ascend_hil.errors import HilError
from ascend_hil.recipe.job import VARIABLES, WITHHELD, composed, plain
from ascend_hil.recipe.paste import read_paste

OVERRIDES = [
    *SOUND,
    f"{ACTOR}.optim.weight_decay=1e-2",
    f"{ACTOR}.optim.betas=[0.9, 0.95]",
    f"{MODEL}.use_fused_kernels=True",
]
START = "python3 -m verl.trainer.main_ppo"
COMMAND = " \\\n    ".join([START, *map(shlex.quote, OVERRIDES)])
CONFIG = composed(CONFIGS, "ppo_trainer", OVERRIDES)
PRINTED = OmegaConf.to_yaml(CONFIG)
LOG = "[2026-08-20 10:11:12,345] WARNING: no GPU was found"
seeded = settings(max_examples=150)


def prefixed(prefix, text):
    return "\n".join(prefix + line for line in text.splitlines())


PASTES = {
    "command": COMMAND,
    "one line": f"{START} {shlex.join(OVERRIDES)}",
    "script": f'#!/bin/bash\nset -x\nexport A=1\n{COMMAND} \\\n    "$@" 2>&1 | tee run.log\necho done',
    "set -x": f"+ export A=1\n+ {START} {shlex.join(OVERRIDES)}\n+ tee run.log\n{LOG}",
    "fence": f"My script:\n\n```bash\n{COMMAND}\n```\nIt hangs.",
    "quoted reply": prefixed("> ", COMMAND),
    "spaces after the backslash": COMMAND.replace("\\\n", "\\  \n"),
    "empty lines": COMMAND.replace("\n", "\n\n"),
    "typographic quotes": COMMAND.replace("'a", "\u2018a").replace("]'", "]\u2019").replace("    ", "\xa0" * 4),
    "overrides.yaml": yaml.safe_dump(OVERRIDES),
    "JSON": json.dumps({"note": "${1:-vllm}", "overrides": OVERRIDES}),
    "Python's list": repr(OVERRIDES),
    "Hydra's error": f"{LOG}\nError executing job with overrides: {OVERRIDES}\nTraceback (most recent call last):",
    "--cfg job": PRINTED,
    "--cfg job in a log": f"+ {START} --cfg job\n{LOG}\n{PRINTED}\n{LOG}",
    "--cfg job --resolve": OmegaConf.to_yaml(CONFIG, resolve=True),
    "from Ray": prefixed(
        "\x1b[36m(TaskRunner pid=4321)\x1b[0m ", pprint.pformat(OmegaConf.to_container(CONFIG, resolve=True))
    ),
}


@pytest.mark.parametrize("name", PASTES)
def test_paste_gives_the_config_that_hydra_composes(name):
    job = job_of(text=PASTES[name])
    job = job.without(key for key in job.settings if key.startswith(VARIABLES))
    assert OmegaConf.to_container(job.config, resolve=True) == OmegaConf.to_container(CONFIG, resolve=True)
    assert job.lacking == ()


def test_printed_config_tells_its_engine():
    printed = OmegaConf.to_yaml(composed(CONFIGS, "ppo_trainer", ON_MEGATRON))
    assert plain(job_of(text=printed).config) == plain(job_of(*ON_MEGATRON).config)


def test_overrides_come_after_the_paste():
    assert job_of(f"{ACTOR}.strategy=fsdp", text=PRINTED).get(f"{ACTOR}.strategy") == "fsdp"


@pytest.mark.parametrize("start", ["torchrun --nproc_per_node=$n -m verl.trainer.sft_trainer ", ""])
def test_sft_trainer_is_told_by_its_command_or_its_keys(start):
    assert job_of(text=f"{start}engine=fsdp engine.strategy=fsdp2 optim.lr=1e-5").trainer == "sft"


def test_variable_is_named_only_where_its_value_can_matter():
    harmless = (
        f"{COMMAND} data.train_files=$HOME/a.parquet {MODEL}.path=${{MODEL_PATH}} trainer.experiment_name=$(date +%F)"
    )
    withheld = dict.fromkeys(["data.train_files", f"{MODEL}.path", "trainer.experiment_name"], WITHHELD)
    assert job_of(text=harmless).settings == job_of(text=COMMAND).settings | withheld
    with pytest.raises(HilError, match="tensor_model_parallel_size was not expanded"):
        job_of(text=f"{harmless} {ROLLOUT}.tensor_model_parallel_size=${{TP:-2}}")


def test_nothing_in_a_paste_is_run(tmp_path):
    job_of(text=f"touch {tmp_path}/a; {COMMAND} trainer.project_name=$(touch {tmp_path}/b); touch {tmp_path}/c")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "the input is empty"),
        ("Could not override 'trainer.nodes'.\nTo append to your config use +trainer.nodes=2", "no key trainer.nodes"),
        ("bash: run.sh: No such file", "holds no config, command or override"),
        (f"{COMMAND} trainer.project_name='a", "quote that is never closed"),
        (f"{COMMAND}\n{START} trainer.nnodes=2", "2 different commands"),
        ("python -m recipe.dapo.main_dapo trainer.nnodes=2", "has a config of its own"),
        ("trainer:\n  a: &a [1, 2]\n  b: *a", "YAML aliases"),
        (f"{ACTOR}.ppo_micro_batchsize_per_gpu=2", f"Did you mean {ACTOR}.ppo_micro_batch_size_per_gpu?"),
        ("rollout.tp=4", f"Did you mean {ROLLOUT}.tensor_model_parallel_size?"),
        (f"{ACTOR}.megatron.context_parallel_size=2", "Add model_engine=megatron"),
        ("model_engine=megatorn", "no such model_engine. Use one of: dp, megatron"),
        (f"{ACTOR}.optim.lr=1e-6,1e-5", "is given several values"),
    ],
)
def test_unusable_paste_gets_its_cause(text, words):
    with pytest.raises(HilError) as raised:
        job_of(text=text)
    assert words in str(raised.value)


_KEYS = st.builds(
    "{}{}.{}".format,
    st.sampled_from(["", "+", "++"]),
    st.text(ascii_lowercase, min_size=1, max_size=6),
    st.text(f"{ascii_lowercase}_", min_size=1, max_size=6),
)
_VALUES = st.text("ab1 ,.[]{}:/=#|;<>-", max_size=8)


@seeded
@given(st.lists(st.builds("{}={}".format, _KEYS, _VALUES), min_size=1, max_size=5), st.sampled_from([" ", " \\\n  "]))
def test_command_is_split_as_a_shell_splits_it(words, between):
    assert read_paste(between.join([START, *map(shlex.quote, words)])).arguments == tuple(words)


_PIECES = [*"\n\n '\"`$(){}[]#-:=&*\\", "trainer:", "  a", START, "a.b=c", "- ", "{'a': ", "```", "overrides:", "null"]


@seeded
@given(st.lists(st.sampled_from(_PIECES), max_size=12).map("".join))
def test_any_text_is_a_job_or_one_error(text):
    try:
        assert job_of(text=text).trainer in ("ppo", "sft")
    except HilError as error:
        assert error.cause and error.remedy and "\n" not in str(error)
