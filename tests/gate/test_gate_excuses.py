"""A check that was not judged is excused by its typed cause, and only where that cause is true."""

import dataclasses
import time
from datetime import date

import pytest

from ascend_hil.errors import Cause, Excuse, absent
from ascend_hil.gate.decide import decide
from ascend_hil.gate.must_pass import OUR_LIST, load_must_pass
from ascend_hil.gate.policy import Rule, load_policy
from ascend_hil.gate.waivers import Waiver
from ascend_hil.record.model import Outcome, Subject
from ascend_hil.record.store import format_run, parse_run
from tools.sample_runs import STAND_IN, VERL, simulated_run, with_result

CI = dataclasses.replace(load_policy("ci"), generations=("a5",))
ENTRIES = [entry for entry in load_must_pass(OUR_LIST) if CI.requires(entry)]
RUN = simulated_run(ENTRIES, subjects=(VERL, STAND_IN))
PASS, LITTLE = "pass", "too little evidence"
NOT_APPLICABLE, NOT_COVERED = Outcome.NOT_APPLICABLE, Outcome.NOT_COVERED
STEP = next(entry.id for entry in ENTRIES if entry.area == "fsdp")
SLIME = next(entry.id for entry in ENTRIES if entry.area == "transfer" and entry.needs.optional == ("slime",))
PIN = "test_import_loads_the_pinned_package[a5-{}]".format


def too_old(since, subject="verl"):
    return Excuse(Cause.RELEASE_TOO_OLD, subject, "a feature", since)


def verdict(run, policy=CI, **options):
    return decide([run], policy, ENTRIES, time.time(), **options).verdict


@pytest.mark.parametrize(
    ("check", "outcome", "excuse", "expected"),
    [
        (STEP, NOT_APPLICABLE, too_old("0.10.0"), PASS),
        (STEP, NOT_APPLICABLE, too_old("0.9.1"), LITTLE),
        (STEP, NOT_APPLICABLE, too_old(None), LITTLE),
        (STEP, NOT_APPLICABLE, too_old("99", "megatron-core"), LITTLE),
        (STEP, Outcome.SKIPPED, too_old("0.10.0"), LITTLE),
        (STEP, NOT_APPLICABLE, Excuse(), LITTLE),
        (STEP, NOT_APPLICABLE, None, LITTLE),
        (PIN("verl"), NOT_APPLICABLE, Excuse(Cause.NOT_IN_STACK, "verl"), PASS),
        (STEP, NOT_APPLICABLE, Excuse(Cause.NOT_IN_STACK, "verl"), LITTLE),
        ("test_ipc_works", NOT_APPLICABLE, Excuse(Cause.NODE_LACKS_FEATURE, feature="ipc"), PASS),
        (STEP, NOT_APPLICABLE, Excuse(Cause.NODE_LACKS_FEATURE, feature="ipc"), LITTLE),
        (PIN("transformers"), NOT_COVERED, Excuse(Cause.STAND_IN, "transformers"), PASS),
        (PIN("verl"), NOT_COVERED, Excuse(Cause.STAND_IN, "transformers"), LITTLE),
        (PIN("verl"), NOT_COVERED, Excuse(Cause.STAND_IN, "verl"), LITTLE),
        (STEP, NOT_COVERED, Excuse(Cause.STAND_IN, "transformers"), LITTLE),
        ("suites/megatron/", NOT_COVERED, absent("megatron-core"), LITTLE),
        (SLIME, NOT_COVERED, absent("slime"), PASS),
        (SLIME, NOT_COVERED, absent("mooncake"), LITTLE),
        (SLIME, NOT_COVERED, Excuse(), LITTLE),
        (STEP, NOT_COVERED, absent("slime"), LITTLE),
    ],
)
def test_an_excuse_holds_only_where_its_cause_is_true(check, outcome, excuse, expected):
    assert verdict(with_result(RUN, check, outcome, excuse=excuse)) == expected


@pytest.mark.parametrize(
    "version", ["0.10.0.dev", "0.10.0rc1", "0.11.0", "main", None, "9" * 5000], ids=lambda v: str(v)[:12]
)
def test_a_version_that_is_not_known_to_be_older_excuses_nothing(version):
    run = dataclasses.replace(RUN, subjects=(dataclasses.replace(VERL, version=version),))
    assert verdict(with_result(run, STEP, NOT_APPLICABLE, excuse=too_old("0.10.0"))) == LITTLE


def test_not_applicable_is_refused_if_an_earlier_run_had_the_feature_or_the_policy_says_so():
    run = with_result(RUN, STEP, NOT_APPLICABLE, excuse=too_old("0.10.0"))
    assert verdict(run, base=RUN) == verdict(run, previous=[RUN]) == LITTLE
    assert verdict(run, dataclasses.replace(CI, not_applicable=Rule.REFUSE)) == LITTLE


def test_an_installed_optional_subject_may_not_lose_what_its_base_had():
    run = with_result(RUN, SLIME, NOT_COVERED, excuse=absent("slime"))
    assert verdict(run, base=RUN) == PASS
    assert verdict(dataclasses.replace(run, subjects=(Subject("slime", "0.3", "/src"),)), base=RUN) == LITTLE


def test_an_area_with_nothing_judged_passes_only_if_the_policy_names_it():
    run = with_result(RUN, "suites/megatron/", NOT_APPLICABLE, excuse=too_old("0.10.0"))
    waiver = Waiver("reason", "link", "owner", date.max, ("a5",), ("suites/megatron/*",), missing=True)
    assert verdict(run) == verdict(run, base=run) == LITTLE
    assert verdict(run, dataclasses.replace(CI, areas=("fsdp", "transfer"))) == PASS
    assert verdict(run, dataclasses.replace(CI, waiver=(waiver,))) == "pass with waivers"


@pytest.mark.parametrize(
    ("check", "outcome", "message", "version", "expected"),
    [
        (STEP, NOT_APPLICABLE, "this verl has no delta weight sync. It came with verl 0.9.0.", "0.8.0", PASS),
        (STEP, NOT_APPLICABLE, "this verl has no delta weight sync. It came with verl 0.9.0.", "0.9.1", LITTLE),
        (STEP, NOT_APPLICABLE, "this verl's FSDPEngineConfig has no pad_to_length. Use a", "0.8.0", PASS),
        (STEP, NOT_APPLICABLE, "this verl's FSDPEngineConfig has no use_torch_compile. Use a", "0.9.1", LITTLE),
        (PIN("verl"), NOT_APPLICABLE, "stack current does not pin verl. Nothing needs doing.", "0.9.1", PASS),
        (PIN("transformers"), NOT_COVERED, "transformers 5.4.0 is a stand-in for cc7ab9be5. Run", "0.9.1", PASS),
        (SLIME, NOT_COVERED, "slime is not installed. Install it", "0.9.1", PASS),
        ("suites/megatron/", NOT_COVERED, "Megatron is not installed: no megatron-core. Run", "0.9.1", LITTLE),
    ],
)
def test_a_version_1_record_is_judged_by_the_same_causes(check, outcome, message, version, expected):
    run = dataclasses.replace(RUN, subjects=(dataclasses.replace(VERL, version=version), STAND_IN))
    text = format_run(with_result(run, check, outcome, message=message))
    assert verdict(parse_run(text.replace('"format_version": 3', '"format_version": 1'), "run.json")) == expected
