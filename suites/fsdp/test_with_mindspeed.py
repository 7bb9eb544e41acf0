"""The other FSDP checks hide MindSpeed, which no user of verl's images can do."""

from dataclasses import replace

import pytest

from ascend_hil.checks import NotCovered, RankModule, absent
from ascend_hil.training.cases import fsdp

programs = RankModule("suites.fsdp.with_mindspeed")


@pytest.mark.optional("mindspeed", "megatron-core")
@fsdp.each_case(
    "dense fsdp2 2ranks padded flash bf16 real_heads sft", "moe fsdp1 1rank packed flash micro4 bf16 real_heads ppo"
)
def test_training_with_mindspeed_loaded_matches_plain_transformers(trial, subject, measure):
    """With MindSpeed's patches to torch in place, a step in bf16 is still that of plain transformers."""
    for package in ("mindspeed", "megatron-core"):
        if not subject.get(package):
            raise NotCovered(f"{package} is not installed", "Run `make sim`, or use verl's image.", absent(package))
    trial.spec = replace(trial.spec, steps=1)
    traces, loaded, suppliers = zip(*trial.run(programs.train, compiles=True), strict=True)
    measure.observe("delta rule", suppliers[0])
    assert all(loaded), "MindSpeed is installed, and importing verl's engines did not load it"
    trial.against_reference(traces).everything()
