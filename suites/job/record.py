"""What was seen of a job. Any of its processes writes an event as a file, and the launch gathers them."""

import json
import os
import pickle
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ascend_hil.files import write_whole

FOLDER_VARIABLE = "ASCEND_HIL_JOB_EVENTS"
METRICS_FILE = "metrics.jsonl"
Row = dict[str, Any]  # one response: its group, its prompt, and what each stage added for its tokens


@dataclass(frozen=True)
class Start:
    config: dict[str, Any]


@dataclass(frozen=True)
class Request:
    version: int  # of the engine's weights
    prompt: tuple[int, ...]
    sampling: dict[str, Any]
    tokens: tuple[int, ...]
    log_probs: tuple[float, ...]


@dataclass(frozen=True)
class Step:
    number: int
    rows: list[Row]


@dataclass(frozen=True)
class Sync:
    replica: int
    version: int
    weights: dict[str, np.ndarray]  # as the engine then holds them


@dataclass(frozen=True)
class Record:
    config: dict[str, Any]
    requests: list[Request]
    steps: list[Step]
    syncs: list[Sync]
    metrics: dict[int, dict[str, Any]]  # verl's own, by step


def write(event: Start | Request | Step | Sync) -> None:
    write_whole(
        Path(os.environ[FOLDER_VARIABLE], f"{time.monotonic_ns():020}-{os.getpid()}.event"), pickle.dumps(event)
    )


def events_in(folder: Path) -> list[Any]:
    return [pickle.loads(file.read_bytes()) for file in sorted(folder.glob("*.event"))]


def record_in(folder: Path) -> Record:
    events = events_in(folder)
    starts, requests, steps, syncs = (
        [it for it in events if type(it) is kind] for kind in (Start, Request, Step, Sync)
    )
    assert starts, "the job ended without starting a trainer"
    metrics: dict[int, dict[str, Any]] = {}
    for line in map(json.loads, (folder / METRICS_FILE).read_text().splitlines()):
        metrics.setdefault(line["step"], {}).update(line["data"])
    return Record(starts[0].config, requests, steps, syncs, metrics)
