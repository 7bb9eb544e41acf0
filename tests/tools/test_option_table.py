"""The table of options, against the installed verl and the cases of the checks."""

import dataclasses
import json
import os
from pathlib import Path

import pytest

from ascend_hil.defects import load_defects
from ascend_hil.options import NOT_SHOWN, OPERATIONS, RESULT, OptionCoverage, OptionTable, load_options
from ascend_hil.paths import root
from ascend_hil.training.cases import fsdp
from suites.fsdp import test_effects as fsdp_effects
from suites.fsdp.pairs import WORDS_BY_OPTION
from suites.megatron import test_effects as megatron_effects
from tools.options.__main__ import objections
from tools.options.usage import ENGINES, defaults, settings

TABLE = load_options()
ACTOR = "actor_rollout_ref.actor"


def changed_between(one, other):
    first, second = settings(one.overrides), settings(other.overrides)
    return {TABLE.find(key) for key in first | second if first.get(key) != second.get(key)}


def reasons(coverage):
    return {option.reason for option in TABLE.options if option.coverage is coverage}


@pytest.mark.slow
def test_every_field_is_classified_and_varied_means_that_a_case_varies_it():
    assert list(objections(TABLE)) == []


@pytest.mark.parametrize(
    ("name", "coverage", "objection"),
    [
        ("actor.ppo_epochs", None, f"{ACTOR}.ppo_epochs is not in the table"),
        ("trainer.val_only", OptionCoverage.VARIED, "trainer.val_only is varied in the table, and no case sets it"),
        ("optim.lr", OptionCoverage.NOT_COVERED, f"{ACTOR}.optim.lr is varied by a case"),
    ],
)
@pytest.mark.slow
def test_a_new_field_or_a_wrong_class_is_reported(name, coverage, objection):
    others = [option for option in TABLE.options if option.name != name]
    changed = [dataclasses.replace(each, coverage=coverage) for each in TABLE.options if coverage and each.name == name]
    assert any(line.startswith(objection) for line in objections(OptionTable((*others, *changed), TABLE.places)))


@pytest.mark.parametrize(
    ("key", "name"),
    [
        ("actor_rollout_ref.ref.fsdp_config.fsdp_size", "fsdp.fsdp_size"),
        ("engine.ulysses_sequence_parallel_size", "fsdp.ulysses_sequence_parallel_size"),
        (f"{ACTOR}.megatron.override_transformer_config.new_flag", "megatron.override_transformer_config.*"),
        (f"{ACTOR}.veomni.attn_implementation", "actor.veomni.*"),
        ("data.train_batch_size", "data.train_batch_size"),
        (f"{ACTOR}.optim.new_field", None),
        (f"{ACTOR}.qat_mode", None),
    ],
)
def test_a_key_finds_its_closest_entry(key, name):
    assert getattr(TABLE.find(key), "name", None) == name


@pytest.mark.slow
def test_every_option_of_the_public_recipes_is_classified():
    captures = os.environ.get("ASCEND_HIL_CAPTURES")
    files = list(Path(captures).with_name("recipes").glob("*.json")) if captures else []
    if not files:
        pytest.skip("set ASCEND_HIL_CAPTURES to a folder beside `recipes`, which holds users' lists of overrides")
    keys = {line.lstrip("+").partition("=")[0] for file in files for line in json.loads(file.read_text())["overrides"]}
    # Some reports shorten their keys, and Hydra would refuse those.
    tops = {key.partition(".")[0] for key in defaults(ENGINES[0])} | {"model", "engine", "optim"}
    whole = [key for key in keys if key.partition(".")[0] in tops]
    assert whole and [key for key in whole if not TABLE.find(key)] == []


def test_no_option_has_two_entries():
    names = [option.name for option in TABLE.options]
    assert len(set(names)) == len(names)


def test_an_option_that_changes_only_operations_is_toggled_by_a_check():
    toggles = [each.values[0] for each in (*fsdp_effects.TOGGLES, *megatron_effects.TOGGLES, *megatron_effects.APART)]
    toggled = {option for toggle in toggles for option in changed_between(toggle.without, toggle.given)}
    assert [each.name for each in TABLE.options if each.reason == OPERATIONS and each not in toggled] == []


def test_the_checks_and_defects_that_the_table_names_exist():
    for file, _, name in (
        reason.partition("::") for reason in reasons(OptionCoverage.VARIED) - {RESULT, OPERATIONS, NOT_SHOWN}
    ):
        assert f"def {name}(" in (root() / "suites" / file).read_text()
    assert reasons(OptionCoverage.IGNORED) <= {defect.id for defect in load_defects(root() / "suites")}


@pytest.mark.parametrize("name", WORDS_BY_OPTION)
def test_the_words_of_the_pairs_set_their_option(name):
    first, *others = (
        fsdp.case_of(f"forward_only {words}" if "log_prob" in name else words) for words in WORDS_BY_OPTION[name]
    )
    assert name in {option.name for other in others for option in changed_between(first, other)}
