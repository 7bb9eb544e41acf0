"""What a rank is told, and what it brings back."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from suites.fsdp.findings import Export
from suites.training.recipe import Recipe
from suites.training.trace import Step, Trace

SAVED_STEP = 0  # the export and the checkpoint come after this step, so that the next one shows any harm


@dataclass(frozen=True)
class Order:
    config: dict[str, Any]  # verl's, without the model's path
    recipe: Recipe
    has_reference_policy: bool
    checkpoint: Path | None  # where to save
    resumes: bool


@dataclass
class Findings:
    trace: Trace
    reference_policy: Trace | None = None
    export: Export | None = None
    resumed: Step | None = None  # the step after the checkpoint, taken again after loading it
    left_out: tuple[str, ...] = ()  # the names of options that the engine did not get
