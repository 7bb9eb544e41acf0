"""The files of a job: the checkpoint that it starts from, and what happens to a version once it is published."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch.distributed as dist

from suites.transfer.slime_sync import weights
from suites.transfer.slime_sync.engine import INDEX
from suites.transfer.slime_sync.jobs import Published

HOOK = f"{__name__}.after_write"


def write_checkpoint(folder: Path) -> None:
    folder.mkdir()
    start = weights.at_step(0)
    places = {name: f"base-{index % 2}.safetensors" for index, name in enumerate(start)}
    for file in set(places.values()):
        safetensors.torch.save_file({n: start[n].tensor() for n in start if places[n] == file}, folder / file)
    (folder / INDEX).write_text(json.dumps({"weight_map": places}))
    (folder / "config.json").write_text("{}")


def after_write(args: Any, version_dir: str, engines: list[Any]) -> None:
    """slime's post-write hook, which is where a deployment makes a version visible to its engines."""
    folder = Path(version_dir)
    args.hooked.append(folder)
    if dist.get_rank() != 0 or folder == Path(args.update_weight_disk_dir):
        return
    for engine in engines:
        engine.hook.remote()()
    files = sorted(folder.glob("*.safetensors"))
    index, shards = json.loads((folder / INDEX).read_bytes()), {file.name: _names(file) for file in files}
    args.published = Published(index, shards, sum(file.stat().st_size for file in files))
    if args.damage == "missing shard":
        files[-1].unlink()
    elif args.damage == "flipped bit":
        _flip_a_bit(files[-1])


def _names(file: Path) -> list[str]:
    with safetensors.safe_open(file, "np") as opened:
        return list(opened.keys())


def _flip_a_bit(file: Path) -> None:
    """Beneath the compression, so that only the checksum can notice."""
    import zstandard

    with safetensors.safe_open(file, "np") as opened:
        checksums = opened.metadata()
    deltas = safetensors.numpy.load(file.read_bytes())
    name = min(deltas)
    delta = bytearray(zstandard.decompress(deltas[name].tobytes()))
    delta[-1] ^= 1
    deltas[name] = np.frombuffer(zstandard.compress(bytes(delta)), np.uint8)
    file.write_bytes(safetensors.numpy.save(deltas, checksums))
