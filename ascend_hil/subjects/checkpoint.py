"""The Qwen3.5 checkpoint that --model names, read from its headers alone."""

import json
import math
import os
import stat
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ascend_hil.errors import HilError
from ascend_hil.files import MIB, read_bytes
from ascend_hil.node.model import Device

MODEL_TYPES = ("qwen3_5", "qwen3_5_moe")  # verl's patches apply to no other
MOST_RANKS = 4  # of any check that trains
_GIB = 1 << 30
_LARGEST_HEADER = 100 * MIB  # the safetensors format's own limit
_UNTRAINED = "mtp."  # transformers leaves out the multi-token prediction head
_NEEDED = {
    "text_config": ("vocab_size", "hidden_size", "num_hidden_layers"),
    "vision_config": ("patch_size", "temporal_patch_size", "spatial_merge_size"),
}
_SPECIAL_TOKENS = ("image_token_id", "video_token_id", "vision_start_token_id", "vision_end_token_id")
_WHOLE_FOLDER = "Name a folder that holds a Qwen3.5 model's config.json and *.safetensors."
_COPY_AGAIN = "Copy the file again; a clone made without Git LFS has only pointers."


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    files: tuple[tuple[str, int, int], ...]  # name, size and time of change: they stand for the content in cache keys
    config: dict[str, Any] = field(repr=False, compare=False)
    shapes: dict[str, tuple[int, ...]] = field(repr=False, compare=False)

    @property
    def name(self) -> str:
        return str(self.path)

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    def folder(self, scratch: Path) -> Path:
        """Where a rank loads it from. Tiny models answer the same call by writing themselves to `scratch`."""
        return self.path

    def device_bytes(self, ranks: int) -> int:
        """A floor for each device: shards of fp32 weights, gradients and two moments, and one unsharded copy.

        verl's FSDP2 loads the whole model onto each device first, and keeps whole gradients between micro-batches.
        """
        return self.parameters * (16 // ranks + 4)

    @property
    def host_bytes(self) -> int:
        """The reference keeps fp32 weights, gradients and two moments, and bf16 weights and gradients."""
        return self.parameters * 20


def read_checkpoint(path: Path) -> Checkpoint:
    path = path.expanduser().resolve()
    if not path.is_dir():
        raise HilError(f"--model={path} is not a folder", _WHOLE_FOLDER)
    config = _read_config(path)
    files = _weight_files(path)
    shapes = {name: shape for file in files for name, shape in _read_shapes(file).items()}
    if not any(name.startswith("model.language_model.layers.") for name in shapes):
        raise HilError(f"--model={path} has no tensor named model.language_model.layers.*", _WHOLE_FOLDER)
    stamps = tuple((file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in (path / "config.json", *files))
    unused = (_UNTRAINED, "lm_head.") if config.get("tie_word_embeddings") else _UNTRAINED
    return Checkpoint(path, stamps, config, {k: v for k, v in shapes.items() if not k.startswith(unused)})


def shortage(checkpoint: Checkpoint, devices: Sequence[Device], ranks: int) -> str | None:
    """Why `ranks` of these devices cannot train the checkpoint, if they cannot."""
    sizes = [device.memory_total_mb * MIB for device in devices if device.memory_total_mb]
    needed = checkpoint.device_bytes(ranks)
    if not sizes or needed <= min(sizes):
        return None
    return (
        f"--model={checkpoint.path} is too big for {ranks} device{'s' * (ranks > 1)}: its "
        f"{checkpoint.parameters / 1e9:.3g} billion parameters need {needed / _GIB:.3g} GiB on each, "
        f"and a device has {min(sizes) / _GIB:.3g} GiB"
    )


def refuse_too_big(checkpoint: Checkpoint, devices: Sequence[Device]) -> None:
    """Raise unless some check can train the checkpoint on these devices, and the reference on this host."""
    if cause := shortage(checkpoint, devices, max(1, min(len(devices), MOST_RANKS))):
        raise HilError(cause, f"Choose a smaller checkpoint; checks use at most {MOST_RANKS} devices.")
    host = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if checkpoint.host_bytes > host:
        raise HilError(
            f"--model={checkpoint.path} is too big for this host: its reference needs "
            f"{checkpoint.host_bytes / _GIB:.3g} GiB of memory, and the host has {host / _GIB:.3g} GiB",
            "Choose a smaller checkpoint.",
        )


def _read_config(folder: Path) -> dict[str, Any]:
    if not (folder / "config.json").is_file():
        raise HilError(f"--model={folder} has no config.json", _WHOLE_FOLDER)
    config = _read_object(folder / "config.json")
    if config.get("model_type") not in MODEL_TYPES:
        raise HilError(
            f"--model={folder} is of another architecture: its model_type is {config.get('model_type')!r}",
            f"Name a Qwen3.5 checkpoint, of model_type {' or '.join(MODEL_TYPES)}.",
        )
    if config.get("quantization_config"):
        raise HilError(f"--model={folder} is quantised, and cannot be trained", "Name the bf16 checkpoint.")
    for part, keys in _NEEDED.items():
        for key in keys:
            if not isinstance(config.get(part), dict) or not isinstance(config[part].get(key), int):
                raise HilError(f"{folder / 'config.json'} gives no {part}.{key}", "Use the model's own config.json.")
    for key in _SPECIAL_TOKENS:
        if not isinstance(config.get(key), int):
            raise HilError(f"{folder / 'config.json'} gives no {key}", "Use the model's own config.json.")
    return config


def _read_object(file: Path) -> dict[str, Any]:
    raw = read_bytes(file, "model file", _LARGEST_HEADER)
    try:
        content = json.loads(raw.decode("utf-8"))  # as transformers reads it
    except (ValueError, RecursionError) as error:
        raise HilError(
            f"{file} is not valid JSON in plain UTF-8, so transformers cannot read it: {error}",
            "Copy the file again, or save it as UTF-8 with no BOM. A clone made without Git LFS has only pointers.",
        ) from None
    if not isinstance(content, dict):
        raise HilError(f"{file} holds no JSON object", _COPY_AGAIN)
    return content


def _weight_files(folder: Path) -> list[Path]:
    """The files that transformers would load."""
    single, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if single.is_file():
        return [single]
    if not index.is_file():
        raise HilError(f"--model={folder} has neither {single.name} nor {index.name}", _WHOLE_FOLDER)
    placed = _read_object(index).get("weight_map")
    if not isinstance(placed, dict):
        raise HilError(f"{index} has no weight_map", _COPY_AGAIN)
    return [folder / name for name in sorted(set(map(str, placed.values())))]


def _read_shapes(file: Path) -> dict[str, tuple[int, ...]]:
    """The format is a length, a JSON header and the data: https://github.com/huggingface/safetensors#format."""
    try:
        status = file.stat()
        if not stat.S_ISREG(status.st_mode):
            raise ValueError
        with file.open("rb") as stream:
            length = int.from_bytes(stream.read(8), "little")
            header = json.loads(stream.read(length) if length <= _LARGEST_HEADER else b"")
        tensors = {name: entry for name, entry in header.items() if name != "__metadata__"}
        size = 8 + length + max((entry["data_offsets"][1] for entry in tensors.values()), default=0)
        shapes = {name: tuple(map(int, entry["shape"])) for name, entry in tensors.items()}
    except OSError as error:
        raise HilError(f"cannot read {file}: {error.strerror}", "Copy the whole checkpoint.") from None
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        raise HilError(f"{file} is not a safetensors file", _COPY_AGAIN) from None
    if status.st_size < size:
        raise HilError(f"{file} is cut short: it has {status.st_size} of {size} bytes", "Copy the file again.")
    return shapes
