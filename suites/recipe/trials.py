"""Trains a small job, and holds all that it does to the reference."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from ascend_hil.evidence import Measure
from ascend_hil.files import temporary_folder
from ascend_hil.lab.launcher import Ranks
from ascend_hil.ranks import RankModule
from ascend_hil.recipe.job import plain as plain_config
from ascend_hil.recipe.planning import JobPlan
from ascend_hil.recipe.shrinking import SmallJob
from ascend_hil.subjects.lookup import Subjects
from suites.fsdp.findings import Export
from suites.recipe import references
from suites.recipe.findings import SAVED_STEP, Findings, Order
from suites.training import limits
from suites.training.compare import Comparison, same_tensors
from suites.training.recipe import Precision, Recipe
from suites.training.reference import Reference, plain, reference_for
from suites.training.saved_models import program_in
from suites.training.trace import Tensors, Trace

# Unlike the FSDP checks, this hides no package: in verl's images, importing the engines loads MindSpeed.
_ON_FSDP, _ON_MEGATRON = RankModule("suites.recipe.on_fsdp"), RankModule("suites.recipe.on_megatron")


@dataclass(frozen=True)
class SmallTraining:
    small: SmallJob
    plan: JobPlan
    ranks: Ranks
    subject: Subjects
    measure: Measure

    @cached_property
    def _recipe(self) -> Recipe:
        return references.for_policy(self.small, self.plan)

    def run(self) -> set[str]:
        """The names of the options that the engine did not get."""
        with temporary_folder("ascend-hil-checkpoint-") as folder:
            found = self._launch(folder if self.small.policy.saves else None)
            traces = [replace(each.trace, weights_in=self._weights_in) for each in found]
            reference = self._reference(traces[0])
            Comparison(self.measure, traces, reference).everything()
            if recipe := references.for_reference_policy(self.small, self.plan):
                frozen = [each.reference_policy for each in found if each.reference_policy]
                comparison = Comparison(self.measure, frozen, reference_for(recipe, self.ranks, self.subject))
                comparison.tokens(0, label="log-probs of the reference policy")
            for rank, each in enumerate(found):
                if each.export:
                    self._compare_export(rank, each.export)
            if self.small.resumes:
                steps = [{SAVED_STEP + 1: each.resumed} for each in found if each.resumed]
                resumed = [replace(trace, steps=step) for trace, step in zip(traces, steps, strict=True)]
                Comparison(self.measure, resumed, reference, title="after loading, ").step(SAVED_STEP + 1)
            if "hf_model" in self.small.saved_parts:
                self._compare_saved_model(folder, traces[0].steps[SAVED_STEP].weights)
        return {name for each in found for name in each.left_out}

    def _launch(self, checkpoint: Path | None) -> list[Findings]:
        small = self.small
        program = (_ON_MEGATRON if small.policy.backend == "megatron" else _ON_FSDP).train
        order = Order(
            plain_config(small.job.config), self._recipe, bool(small.reference_policy), checkpoint, small.resumes
        )
        return self.ranks.run(program, order, count=small.ranks, seconds=2 * self._recipe.seconds, compiles=True)

    @property
    def _weights_in(self) -> Precision:
        """Megatron exports the rounded weights, and not the optimizer's fp32 copies."""
        return "fp32" if self.small.policy.get("engine.model_dtype") in ("fp32", "float32") else "bf16"

    def _reference(self, trace: Trace) -> Reference:
        """With LoRA it starts from the engine's adapters, which are where the job has put them."""
        adapters = {name: values for name, values in trace.initial.items() if ".lora_" in name}
        return reference_for(self._recipe, self.ranks, self.subject, adapters)

    def _compare_export(self, rank: int, export: Export) -> None:
        name, limit = f"rank {rank}: error in exported weights", limits.ROUNDING[export.precision]
        same_tensors(self.measure, name, export.found, export.expected, limit, "exported-weights")

    def _compare_saved_model(self, folder: Path, trained: Tensors) -> None:
        saved = next(folder.rglob("huggingface"), folder)  # its place differs between releases
        load = program_in("suites.training.plain_export", "load", beside=plain.train)
        (loaded,) = self.ranks.run(load, self._recipe, saved, seconds=self._recipe.seconds)
        if loaded.missing:
            raise AssertionError(f"the saved hf_model lacks {len(loaded.missing)} tensors, such as {loaded.missing[0]}")
        weights = {name: values for name, values in trained.items() if not name.startswith("mtp.")}
        same_tensors(
            self.measure, "error in the saved hf_model", loaded.trace.initial, weights, limits.ROUNDING["bf16"]
        )
