"""The rank programs: a trainer of verl's, from its command line to its last step."""

import contextlib
import functools
import importlib
import os
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import ray
import verl.trainer.main_ppo

from ascend_hil.job import recorder, task
from ascend_hil.job.private_ray import prepare_clusters
from ascend_hil.job.record import FOLDER_VARIABLE, Job, Record, record_in
from ascend_hil.ranks import Rank
from ascend_hil.ranks.failures import Raised
from ascend_hil.rollout.setups import under
from ascend_hil.subjects.verl_adapter import rollout
from ascend_hil.subjects.verl_adapter.training import import_ahead

_IMPORTED_BY_WORKERS = (
    "aiohttp.web",
    "datasets.packaged_modules.parquet.parquet",
    "ray._private.arrow_serialization",
    "ray.autoscaler.v2.utils",
    "ray.dag",
    "scipy.io",
    "torch.utils.serialization",
    "ascend_hil.job.engine",
    "ascend_hil.training.fsdp_engine",
    "verl.experimental.reward_loop.reward_manager",
    "verl.trainer.main_ppo_v0",
    "verl.trainer.ppo.v1",
    "verl.utils.dataset.rl_dataset",
    "verl.workers.engine_workers",
)
_STACKS_MARGIN = 5.0  # seconds before the deadline

import_ahead()
for _name in _IMPORTED_BY_WORKERS:
    with contextlib.suppress(ImportError):  # a job that needs it will say so
        importlib.import_module(_name)


def run_on_ray(rank: Rank, job: Job) -> Record:
    _prepare(rank, job)
    modules = [recorder.__name__]
    if job.guarded:
        on_vllm = "actor_rollout_ref.rollout.name=vllm" in job.options
        modules.append("ascend_hil.integrity.verl_job" if on_vllm else "ascend_hil.job.guarded")
        importlib.import_module(modules[-1])  # a forked worker does not import verl again
    os.environ["VERL_USE_EXTERNAL_MODULES"] = ",".join(modules)
    os.environ[recorder.JOB_VARIABLE] = rollout.new_job_id()
    rank.remove_afterwards(rollout.sockets_of(os.environ[recorder.JOB_VARIABLE]))
    if job.entry_root:
        sys.path.append(str(job.entry_root))
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), sys.path[-1]]))
    prepare_clusters(job.devices, rank.may_fork, f"{recorder.__name__}.prepare_process")
    _show_stacks_at(time.monotonic() + rank.seconds - _STACKS_MARGIN, rank.folder / "events")
    return _run(rank, job, importlib.import_module(job.entry or "verl.trainer.main_ppo"), ray.shutdown)


def run_without_ray(rank: Rank, job: Job) -> Record:
    """The SFT trainer, as under torchrun."""
    from verl.trainer import sft_trainer
    from verl.utils import distributed

    if rank.index == 0:
        _prepare(rank, job)
        rank.post("inputs")
    rank.wait("inputs")
    os.environ["DIST_INIT_METHOD"] += f"?rank={rank.index}&world_size={rank.count}"
    # Where the job starts again, it keeps its process group.
    distributed.initialize_global_process_group = functools.cache(distributed.initialize_global_process_group)
    sft_trainer.destroy_global_process_group = distributed.torch.distributed.barrier
    return _run(rank, job, sft_trainer)


def _prepare(rank: Rank, job: Job) -> None:
    task.write_inputs(rank.folder, job)
    (rank.folder / "events").mkdir()


def _inputs(job: Job, folder: Path) -> list[str]:
    validation = "training" if job.trainer == "sft" else "validation"  # SFT validates only whole batches
    data = under("data", f"train_files='{folder}/training.parquet' val_files='{folder}/{validation}.parquet'")
    if job.trainer == "sft":
        return [*data, f"model.path='{folder}/model'"]
    has_old_keys = any(option.startswith("custom_reward_function.") for option in job.options)
    return [
        *data,
        *(f"{role}.model.path='{folder}/model'" for role in ("actor_rollout_ref", "critic")),
        f"{'' if has_old_keys else 'reward.'}custom_reward_function.path=pkg://{task.__name__}",
        "++transfer_queue.backend.SimpleStorage.num_data_storage_units=1",
    ]


def _run(rank: Rank, job: Job, entry: ModuleType, end: Callable[[], None] | None = None) -> Record:
    events, outputs = rank.folder / "events", rank.folder / "outputs"
    os.environ.update(
        {FOLDER_VARIABLE: str(events)},
        HF_DATASETS_CACHE=str(rank.folder / "datasets"),
        HYDRA_FULL_ERROR="1",  # or it exits with status 1, and keeps the exception
    )
    if job.exact_gelu:
        os.environ[recorder.EXACT_GELU_VARIABLE] = "1"
    logs = under("trainer", f"logger=[file] default_local_dir='{outputs}/checkpoints'")
    options = [each.replace("OUTPUTS/", f"{outputs}/") for each in job.options]
    # Hydra finds a script's files beside it. A user's own would bring back what the plan has left out.
    configs = Path(verl.trainer.main_ppo.__file__ if job.entry_root else entry.__file__ or "").with_name("config")
    flags = [f"--config-path={configs}"]
    if job.entry_root:
        flags.append("--config-name=ppo_trainer")
    own = [*_inputs(job, rank.folder), *logs, f"hydra.run.dir='{rank.folder}/hydra-{rank.index}'"]
    for number, stop in enumerate((*job.stops, "")):
        os.environ.update({recorder.STOP_VARIABLE: str(stop)}, VERL_FILE_LOGGER_PATH=str(events / f"{number}.jsonl"))
        sys.argv = ["main", *flags, *options, *own]
        try:
            entry.main()
        except Exception as error:
            if end is None:  # the other ranks wait for this one, and only the launch can end them
                raise
            return record_in(events, outputs, Raised.of(error))
        finally:
            if end:
                end()
    return record_in(events, outputs)


def _show_stacks_at(deadline: float, events: Path) -> None:
    """The launch shows this process's stack, which only waits for Ray's workers."""
    os.environ[recorder.DEADLINE_VARIABLE] = str(deadline)

    def show() -> None:
        stacks = (file.read_text() for file in sorted(events.glob("*.stack")))
        print(*(each for each in stacks if "/verl/" in each), sep="\n", file=sys.stderr, flush=True)

    timer = threading.Timer(deadline + 1 - time.monotonic(), show)
    timer.daemon = True
    timer.start()
