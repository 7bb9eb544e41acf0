"""A case on this node: it launches rank programs, and compares their traces with the reference."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ascend_hil.evidence import Measure
from ascend_hil.lab.launcher import Ranks
from ascend_hil.models.checkpoint import Checkpoint
from ascend_hil.ranks import Program, RankModule
from ascend_hil.subjects.lookup import Subjects
from ascend_hil.training.compare import Comparison
from ascend_hil.training.reference import (
    Reference,
    reference_for,
    reference_near,
    reference_with_error,
    variant_programs,
)
from ascend_hil.training.spec import TrainingSpec
from ascend_hil.training.trace import CRITIC_HEAD, GRADIENT_NORM, LOSS, VALUES, Trace


@dataclass
class Trial:
    spec: TrainingSpec
    setup: Any  # an FsdpSetup or a MegatronSetup
    ranks: Ranks
    subject: Subjects
    measure: Measure

    @property
    def programs(self) -> RankModule:
        """Those in programs.py, on this trial's engine."""
        return self.setup.programs  # type: ignore[no-any-return]

    def train_and_compare(self, shared: bool = False) -> Comparison:
        """Trains on the devices. The check then says what to compare, most often `everything()`."""
        return self.against_reference(self.run(self.programs.train, shared=shared))

    def run(self, program: Program, *args: Any, compiles: bool = False, shared: bool = False) -> list[Any]:
        """Calls `program(rank, spec, setup, *args)` on each rank. With `shared`, equal calls take one launch.

        Different cases never share one: verl and MindSpeed patch the process, so one could hide another's fault.
        """
        self.measure.observe("model", self.spec.model.name)
        how = {"count": self.setup.ranks, "seconds": self.spec.seconds, "compiles": compiles or self.setup.compiles}
        return self.ranks.run(program, self.spec, self.setup, *args, shared=shared, **how)

    def against_reference(self, traces: Sequence[Trace], spec: TrainingSpec | None = None) -> Comparison:
        spec = spec or self.spec
        model, has_every_step = spec.model, all(len(each.steps) == spec.steps for each in traces)
        if isinstance(model, Checkpoint) and model.info.experts and spec.precision == "fp32" and has_every_step:
            return Comparison(self.measure, traces, reference_near(traces, spec, self.ranks, self.subject))
        return Comparison(self.measure, traces, reference_for(spec, self.ranks, self.subject))

    def reference_with_error(self, error: str) -> Reference:
        return reference_with_error(error, self.spec, self.ranks, self.subject)

    def critic_reference(self, traces: Sequence[Trace], error: str = "") -> Reference:
        """For one step. verl draws a critic's head at random, so the reference starts from the engine's."""
        head = {name: each for trace in traces for name, each in trace.initial.items() if name.startswith(CRITIC_HEAD)}
        (exact,) = self.ranks.run(variant_programs.train_critic, self.spec, head, error, seconds=self.spec.seconds)
        return Reference(replace(self.spec, steps=1), exact, None)

    def check_critic(self) -> None:
        traces = self.run(self.programs.train_critic)
        comparison = Comparison(self.measure, traces, self.critic_reference(traces))
        comparison.tokens(0, VALUES)
        comparison.scalar(0, LOSS)
        comparison.scalar(0, GRADIENT_NORM)
        comparison.gradients(0)
