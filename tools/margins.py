"""How close healthy bf16 runs come to their limits, over several seeds of the weights and batches.

It trains each bf16 case of level `standard` on a simulated node, and exits 1 if one uses more than its share.
"""

import argparse
import contextlib
import dataclasses
import pickle
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ascend_hil.evidence import Evidence, Measure
from ascend_hil.files import write_whole
from ascend_hil.lab.lab import Lab
from ascend_hil.lab.launcher import Ranks
from ascend_hil.lab.settings import Settings
from ascend_hil.models.tiny import TinyModel
from ascend_hil.node.generations import GENERATIONS
from ascend_hil.node.profile import load_profile
from ascend_hil.record.model import Measurement
from ascend_hil.report.plots import share_of_limit
from ascend_hil.subjects.lookup import Subjects
from ascend_hil.subjects.provenance import describe_subjects
from ascend_hil.training.spec import TrainingSpec
from ascend_hil.training.trial import Trial
from suites.fsdp import test_training as fsdp_checks
from suites.megatron import test_training as megatron_checks

MOST_SHARE = 0.7


def cases() -> Iterator[tuple[str, TrainingSpec, Any]]:
    for each in fsdp_checks.BRANCHES:
        (case,) = each.values
        yield each.id, case.tiny_spec, case.setup
    for each in megatron_checks.PADDED:
        if any(mark.args == ("standard",) for mark in each.marks):
            (case,) = each.values
            yield f"megatron-{each.id}", case.tiny_spec, case.setup


def closest(name: str, spec: TrainingSpec, setup: Any, lab: Lab, folder: Path) -> Measurement:
    """The traces stay in `folder`, so that a run that was stopped goes on where it was."""
    (generation,) = lab.generations
    ranks = Ranks(lab, generation, Evidence(folder, name), most_devices=4)
    kept = folder / f"{generation}-{name}-{spec.seed}.pickle"
    measure, path = Measure(), lab.settings.search_path
    trial = Trial(spec, setup, ranks, Subjects(describe_subjects(path), path), measure)
    if not kept.exists():
        write_whole(kept, pickle.dumps(trial.run(trial.programs.train)))
    trial.against_reference(pickle.loads(kept.read_bytes())).everything()
    return max((each for each in measure.measurements if each.unit and each.limit), key=share_of_limit)


def main() -> int:
    parser = argparse.ArgumentParser(prog="make margins", description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--generation", choices=GENERATIONS, default="a5")
    parser.add_argument("--only", default="", help="cases whose name holds this")
    parser.add_argument("--keep", type=Path, help="a folder for the traces, to resume from; default: none")
    args = parser.parse_args()
    lab, worst = Lab(Settings(), [load_profile(args.generation)]), 0.0
    with tempfile.TemporaryDirectory() as scratch, contextlib.closing(lab):
        folder = args.keep or Path(scratch)
        (folder / "logs").mkdir(parents=True, exist_ok=True)
        for name, spec, setup in cases():
            if spec.precision == "bf16" and args.only in name:
                found = [closest(name, _reseeded(spec, seed), setup, lab, folder) for seed in range(args.seeds)]
                top = max(found, key=share_of_limit)
                shares = " ".join(f"{share_of_limit(each):.2f}" for each in found)
                print(f"{name}: {shares}; {top.name} at {top.where}")
                worst = max(worst, share_of_limit(top))
    print(f"The closest run uses {worst:.2f} of its limit, and may use {MOST_SHARE}. The node was simulated.")
    return int(not 0 < worst < MOST_SHARE)


def _reseeded(spec: TrainingSpec, seed: int) -> TrainingSpec:
    assert isinstance(spec.model, TinyModel)
    return dataclasses.replace(spec, model=dataclasses.replace(spec.model, seed=seed), seed=seed)


if __name__ == "__main__":
    raise SystemExit(main())
