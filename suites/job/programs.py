"""The rank program: verl's own `main_ppo`, from its command line to its last step."""

import importlib
import os
import sys
from pathlib import Path

import ray
from ray.exceptions import RayTaskError
from verl.trainer import main_ppo

from ascend_hil.ranks import Rank
from ascend_hil.subjects.verl_adapter.training import import_ahead
from suites.job import observer, record, task
from suites.job.cases import Job
from suites.job.private_ray import overrides_for_a_cluster

_LAUNCHS_OWN = (
    "RANK",
    "LOCAL_RANK",
    "WORLD_SIZE",
    "LOCAL_WORLD_SIZE",
    "MASTER_ADDR",
    "MASTER_PORT",
    "DIST_INIT_METHOD",
)
_IMPORTED_BY_WORKERS = (
    "datasets.packaged_modules.json.json",
    "suites.job.engine",
    "verl.trainer.main_ppo_v0",
    "verl.trainer.ppo.v1",
    "verl.utils.dataset.rl_dataset",
    "verl.workers.engine_workers",
)

import_ahead()
for _name in _IMPORTED_BY_WORKERS:
    importlib.import_module(_name)


def run(rank: Rank, job: Job, outputs: Path | None = None) -> record.Record:
    """`outputs` is for checkpoints that outlive the launch."""
    task.write_inputs(rank.folder)
    (events := rank.folder / "events").mkdir()
    for name in _LAUNCHS_OWN:
        os.environ.pop(name, None)
    os.environ.update(
        {record.FOLDER_VARIABLE: str(events)},
        VERL_USE_EXTERNAL_MODULES=observer.__name__,
        VERL_FILE_LOGGER_PATH=str(events / record.METRICS_FILE),
        HYDRA_FULL_ERROR="1",  # or it exits with status 1, and keeps the exception
    )
    cluster = overrides_for_a_cluster(job.ranks, rank.may_fork)
    sys.argv = ["main_ppo", *cluster, *job.overrides(rank.folder, outputs or rank.folder)]
    try:
        main_ppo.main()
    except RayTaskError as error:
        steps = sum(isinstance(event, record.Step) for event in record.events_in(events))
        raise RuntimeError(f"after {steps} steps, the job raised {_first_cause(error)!r}") from error
    finally:
        ray.shutdown()
    return record.record_in(events)


def _first_cause(error: BaseException) -> BaseException:
    return _first_cause(error.cause) if isinstance(error, RayTaskError) else error
