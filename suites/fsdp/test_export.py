from dataclasses import replace

import pytest

from ascend_hil.checks import Mismatch
from ascend_hil.models.tensor_table import published_shapes
from ascend_hil.training.cases import fsdp
from ascend_hil.training.exports import compare_export, without_nesting
from ascend_hil.training.setups import MODEL

programs = fsdp.programs.of("suites.fsdp.programs")

_ADAPTERS_EVERYWHERE = f"padded sdpa sft 4rows {MODEL}.exclude_modules=null"


def assert_published_names(export, spec):
    published, found = published_shapes(spec.model.config).keys(), export.found.keys()
    if unknown := sorted(found - published - {"lm_head.weight"}):
        only_nested = set(map(without_nesting, found)) - {"lm_head.weight"} == published - {"lm_head.weight"}
        message = f"{len(unknown)} exported names are in no Qwen3.5 checkpoint, such as {unknown[0]}"
        raise Mismatch(message, names="nested" if only_nested else "other")
    if missing := sorted(published - found):
        pytest.fail(f"the export lacks {len(missing)} of a Qwen3.5 checkpoint's names, such as {missing[0]}")


@fsdp.each_case(
    "moe fsdp2 2ranks padded flash sft cosine offload_policy",
    "moe fsdp1 2ranks padded flash micro4 sft cosine offload",
    "dense fsdp2 2ranks packed flash micro4 sft lora merged recompute offload",
    full=[
        "dense fsdp1 1rank padded sdpa sft",
        "dense fsdp2 4ranks hybrid padded sdpa sft offload",
        "moe fsdp1 2ranks padded sdpa sft lora merged",
    ],
)
def test_export_for_rollout_is_the_trained_model(trial, measure):
    """Every tensor goes out under its published name with its trained value, and training goes on unharmed."""
    traces, exports = zip(*trial.run(programs.train_around_an_export), strict=True)
    trial.against_reference(traces).everything()
    for rank, export in enumerate(exports):
        assert_published_names(export, trial.spec)
        compare_export(measure, rank, export)


@fsdp.each_case(
    f"dense fsdp2 1rank lora merged | {_ADAPTERS_EVERYWHERE}",
    full=[f"dense fsdp1 2ranks lora merged | {_ADAPTERS_EVERYWHERE}"],
)
def test_merged_export_has_the_adapters_of_the_vision_tower(trial, measure):
    """By default verl puts adapters on the vision tower too. The rollout gets every one of them merged in."""
    results = trial.run(programs.train_around_an_export)
    for rank, (_, export) in enumerate(results):
        compare_export(measure, rank, export)
    if measure.over_limit():
        with measure.against_known_error() as known:
            for rank, (trace, export) in enumerate(results):
                unmerged = {name: trace.initial[name] for name in export.expected if ".merger." in name}
                compare_export(known, rank, replace(export, expected=export.expected | unmerged))


@fsdp.each_case(
    "dense fsdp1 2ranks padded sdpa micro4 sft lora", full=["moe fsdp2 2ranks padded sdpa sft lora offload"]
)
def test_export_of_lora_is_the_trained_adapters(trial, measure):
    """A rollout engine that has the base model gets every adapter and nothing else, and training goes on unharmed."""
    traces, exports = zip(*trial.run(programs.train_around_an_export), strict=True)
    trial.against_reference(traces).everything()
    for rank, export in enumerate(exports):
        compare_export(measure, rank, export)


@fsdp.each_case("dense fsdp1 2ranks padded sdpa sft", full=["moe fsdp2 2ranks padded sdpa sft"])
def test_saved_hf_model_is_the_trained_model(trial, folder, measure):
    """The `hf_model` part of a checkpoint has a published checkpoint's names, and the trained values."""
    trial.spec = replace(trial.spec, lengths=(9, 12, 7, 15))
    export = trial.run(programs.save_for_transformers, folder)[0]
    measure.observe("one key for each expert", export.split_experts)
    # Values first, so that the known defect in the names hides no fault in them.
    compare_export(measure, 0, replace(export, found={without_nesting(name): it for name, it in export.found.items()}))
    assert_published_names(export, trial.spec)
