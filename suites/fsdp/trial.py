"""A case on this node: its launches, and the comparison of what they bring back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ascend_hil.evidence import Measure
from ascend_hil.lab.launcher import Ranks
from ascend_hil.ranks import Program, RankModule
from ascend_hil.subjects.lookup import Subjects
from suites.fsdp.setups import Setup
from suites.training.compare import Comparison
from suites.training.recipe import Recipe
from suites.training.reference import reference_for
from suites.training.trace import Trace

# verl imports Megatron wherever it finds it, which takes as long as all the rest.
programs = RankModule("suites.fsdp.programs", without=("megatron", "mindspeed"))


@dataclass
class Trial:
    recipe: Recipe
    setup: Setup
    ranks: Ranks
    subject: Subjects
    measure: Measure

    def run(self, program: Program, *args: Any, compiles: bool = False) -> list[Any]:
        self.measure.observe("model", self.recipe.model.name)
        count, seconds = self.setup.ranks, self.recipe.seconds
        return self.ranks.run(program, self.recipe, self.setup, *args, count=count, seconds=seconds, compiles=compiles)

    def against_reference(self, traces: Sequence[Trace], recipe: Recipe | None = None) -> Comparison:
        return Comparison(self.measure, traces, reference_for(recipe or self.recipe, self.ranks, self.subject))
