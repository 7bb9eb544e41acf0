"""One rank of an inference engine, and the files that it loads.

It has the endpoints of SGLang that slime calls, and only holds weights.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
import torch.distributed as dist
from safetensors.torch import load_file

from ascend_hil.integrity import fingerprints, verify
from ascend_hil.subjects import slime
from suites.transfer.slime_sync import weights
from suites.transfer.slime_sync.jobs import Published, Served, SlimeJob

_INDEX = "model.safetensors.index.json"
HOOK = f"{__name__}.after_write"


class SlimeEngine:
    def __init__(self, rank: int, place: int, job: SlimeJob, args: Any) -> None:
        """`place` is this rank's number within its engine."""
        self.calls: list[str] = []
        self._rank, self._place, self._job, self._args = rank, place, job, args
        self._groups: dict[str, Any] = {}
        self._version: str | None = None
        self._refusal: str | None = None
        self._state = _load_checkpoint(Path(args.hf_checkpoint))

    def report(self, step: int, round: int) -> Served:
        earlier = [pair for other in weights.STEPS if other != step for pair in weights.at_step(other).items()]
        findings = verify(
            weights.at_step(step), self._state, earlier=earlier, ordered=False, rank=self._rank, round=round, tied=()
        )
        experts = torch.cat([tensor.view(-1) for name, tensor in self._state.items() if weights.is_expert(name)])
        calls, self.calls = [call for call in self.calls if call != "report"], []
        held = fingerprints(self._state) if findings else []
        return Served(findings, calls, self._version, bool(experts.cpu().isfinite().all()), self._refusal, held)

    def hook(self) -> None:
        """From the post-write hook. This and the next four matter only for their order, which `calls` keeps."""

    def pause_generation(self) -> None:
        pass

    def flush_cache(self) -> None:
        pass

    def continue_generation(self) -> None:
        pass

    def post_process_weights(self, restore_weights_before_load: bool, post_process_quantization: bool) -> None:
        asked = {"restore": restore_weights_before_load, "quantize": post_process_quantization}
        self.calls[-1:] = [name for name, wanted in asked.items() if wanted]

    def get_weight_version(self) -> str | None:
        return self._version

    def init_weights_update_group(
        self, master_address: str, master_port: int, rank_offset: int, world_size: int, group_name: str, backend: str
    ) -> None:
        from slime.utils.distributed_utils import init_process_group

        assert group_name not in self._groups, f"the group {group_name} already exists"
        assert 0 < rank_offset + self._place < world_size, f"no rank {rank_offset + self._place} among {world_size}"
        self._groups[group_name] = init_process_group(
            backend,
            f"tcp://{master_address}:{master_port}",
            world_size=world_size,
            rank=rank_offset + self._place,
            group_name=group_name,
        )

    def destroy_weights_update_group(self, group_name: str) -> None:
        dist.destroy_process_group(self._groups.pop(group_name))

    def update_weights_from_distributed(
        self,
        names: Sequence[str],
        dtypes: Sequence[torch.dtype],
        shapes: Sequence[torch.Size],
        group_name: str,
        weight_version: str,
        load_format: str | None,
    ) -> None:
        self.calls[-1:] = [f"load {name}" for name in names] + ["update_weights_from_distributed"]
        for name, dtype, shape in zip(names, dtypes, shapes, strict=True):
            self._state[name] = torch.empty(shape, dtype=dtype, device="npu")
            dist.broadcast(self._state[name], 0, group=self._groups[group_name])
        self._version = weight_version

    def pull_weights(self, target_version: int) -> None:
        folders = self._local(self._args.update_weight_local_checkpoint_dir), self._args.hf_checkpoint
        try:
            slime.pull_side().pull(*folders, self._args.update_weight_disk_dir, target_version)
        except Exception as error:
            if not self._job.damage:
                raise
            self._refusal = str(error)

    def update_weights_from_disk(self, model_path: str, weight_version: str) -> None:
        if self._refusal is None:
            self._state |= _load_checkpoint(Path(self._local(model_path)))
            self._version = weight_version

    def _local(self, path: str) -> str:
        """Each engine simulates a host with a disk of its own. Its ranks pull into one directory at once."""
        is_local = path == self._args.update_weight_local_checkpoint_dir
        return f"{path}-on-host-{self._rank - self._place}" if is_local else path


def write_checkpoint(folder: Path) -> None:
    folder.mkdir()
    start = weights.at_step(0)
    places = {name: f"base-{index % 2}.safetensors" for index, name in enumerate(start)}
    for file in set(places.values()):
        safetensors.torch.save_file({n: start[n].tensor() for n in start if places[n] == file}, folder / file)
    (folder / _INDEX).write_text(json.dumps({"weight_map": places}))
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
    index, shards = json.loads((folder / _INDEX).read_bytes()), {file.name: _names(file) for file in files}
    args.published = Published(index, shards, sum(file.stat().st_size for file in files))
    if args.damage == "missing shard":
        files[-1].unlink()
    elif args.damage == "flipped bit":
        _flip_a_bit(files[-1])


def _load_checkpoint(folder: Path) -> dict[str, torch.Tensor]:
    assert (folder / "config.json").is_file(), f"{folder.name} has no config.json"
    places = json.loads((folder / _INDEX).read_bytes())["weight_map"]
    shards = {file: load_file(folder / file) for file in set(places.values())}
    return {name: shards[file][name].to("npu") for name, file in places.items()}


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
