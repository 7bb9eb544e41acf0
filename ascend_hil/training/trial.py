"""A case on this node: its launches, and the comparison of what they bring back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ascend_hil.evidence import Measure
from ascend_hil.lab.launcher import Ranks
from ascend_hil.models.checkpoint import Checkpoint
from ascend_hil.ranks import Program
from ascend_hil.subjects.lookup import Subjects
from ascend_hil.training.compare import Comparison
from ascend_hil.training.reference import reference_for, reference_near
from ascend_hil.training.spec import TrainingSpec
from ascend_hil.training.trace import Trace


@dataclass
class Trial:
    spec: TrainingSpec
    setup: Any  # of either engine
    ranks: Ranks
    subject: Subjects
    measure: Measure
    compiles: bool = False  # every launch may compile kernels

    def run(self, program: Program, *args: Any, compiles: bool = False, shared: bool = False) -> list[Any]:
        """Cases share no launch: verl and MindSpeed patch the whole process, so one could hide another's fault."""
        self.measure.observe("model", self.spec.model.name)
        how = {"count": self.setup.ranks, "seconds": self.spec.seconds, "compiles": compiles or self.compiles}
        return self.ranks.run(program, self.spec, self.setup, *args, shared=shared, **how)

    def against_reference(self, traces: Sequence[Trace], spec: TrainingSpec | None = None) -> Comparison:
        spec = spec or self.spec
        model, is_whole = spec.model, all(len(each.steps) == spec.steps for each in traces)
        if isinstance(model, Checkpoint) and model.info.experts and spec.precision == "fp32" and is_whole:
            return Comparison(self.measure, traces, reference_near(traces, spec, self.ranks, self.subject))
        return Comparison(self.measure, traces, reference_for(spec, self.ranks, self.subject))
