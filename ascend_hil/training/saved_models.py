"""What every way out must give: a folder that plain transformers loads, and that is the model which was trained."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ascend_hil.evidence import expect
from ascend_hil.ranks import Program
from ascend_hil.training.compare import Comparison, same_tensors
from ascend_hil.training.limits import ROUNDING
from ascend_hil.training.reference import Reference, reference_programs
from ascend_hil.training.trace import Trace
from ascend_hil.training.trial import Trial


@dataclass(frozen=True)
class Snapshot:
    """A model, in a trainer or loaded from a folder."""

    trace: Trace  # its weights, and the log-probs of the first batch
    generation_config: dict[str, Any]
    missing: list[str] = field(default_factory=list)  # tensors that transformers had to make up
    unused: list[str] = field(default_factory=list)


def program_in(module: str, name: str, *, beside: Program) -> Program:
    """It is forked from the imports of `beside`, which another RankModule would pay for again."""
    return replace(beside, module=module, name=name)


def assert_is_the_trained_model(trial: Trial, folder: Path, trained: list[Snapshot]) -> None:
    load = program_in("ascend_hil.training.reference_export", "load", beside=reference_programs.train)
    loaded = trial.ranks.run(load, trial.spec, folder, seconds=trial.spec.seconds)[0]
    expect(
        not loaded.missing,
        f"the export lacks {len(loaded.missing)} tensors, such as {loaded.missing[:1]}",
        any_loaded=bool(trial.spec.model.shapes.keys() - loaded.missing),
        unused=sorted({name.partition(".")[0] for name in loaded.unused}),
    )
    assert not loaded.unused, f"transformers has no use for {len(loaded.unused)} tensors, such as {loaded.unused[0]}"
    weights = {name: each for name, each in trained[0].trace.initial.items() if not name.startswith("mtp.")}
    same_tensors(trial.measure, "error in saved weights", loaded.trace.initial, weights, ROUNDING["fp32"], "weights")
    Comparison(trial.measure, [each.trace for each in trained], Reference(trial.spec, loaded.trace, None)).tokens(0)
    wanted = trained[0].generation_config
    kept = {key: loaded.generation_config.get(key) for key in wanted}
    assert kept == wanted, "the model's generation config is not kept"
