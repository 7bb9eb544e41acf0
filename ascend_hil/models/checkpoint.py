"""The checkpoint that --model names, read from its headers alone and cut to its first layers."""

import json
import math
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeVar

from ascend_hil.errors import Cause, Excuse, HilError, Unmet
from ascend_hil.files import MIB, read_bytes
from ascend_hil.models.info import Config, ModelInfo, require_trainable, text_of, with_text
from ascend_hil.models.shrinking import first_layers, layers_for_every_kind, with_all_experts_chosen, with_our_tokens
from ascend_hil.node.model import Device
from ascend_hil.text import count

MOST_RANKS = 4  # of any check that trains
# Bytes on the host for each parameter. The reference keeps fp32 weights, gradients and two moments, and bf16 weights
# and gradients. The audit of a job also keeps what was recorded, and its optimizer in float64.
_OF_THE_REFERENCE, OF_AN_AUDIT = 20, 100
_GIB = 1 << 30
_LARGEST_HEADER = 100 * MIB  # the safetensors format's own limit
_UNTRAINED = "mtp."  # transformers leaves out the multi-token prediction head
_LAYER = re.compile(r"(?:^|\.)(?:language_)?model\.layers\.(?P<number>\d+)\.(?P<rest>.*)")  # and not a vision tower's
_WHOLE_FOLDER = "Name a folder that holds a model's config.json and *.safetensors."
_COPY_AGAIN = "Copy the file again; a clone made without Git LFS has only pointers."


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    files: tuple[tuple[str, int, int], ...]  # name, size and time of change: they stand for the content in cache keys
    whole_config: Config = field(repr=False, compare=False)
    stored: dict[str, tuple[str, tuple[int, ...]]] = field(repr=False, compare=False)  # each tensor's file and shape
    layers: int  # that are kept
    routed: bool = True  # False sends each token to every expert, for bf16
    own_tokens: bool = True  # False gives it the special tokens of the checks' tokenizer

    @property
    def name(self) -> str:
        whole = text_of(self.whole_config)["num_hidden_layers"]
        return f"{self.path}, {self.layers} of its {whole} layers" if self.layers < whole else str(self.path)

    @property
    def config(self) -> Config:
        config = first_layers({key: it for key, it in self.whole_config.items() if key != "auto_map"}, self.layers)
        if "num_nextn_predict_layers" in text_of(config):  # such a head is stored after the last layer
            config = with_text(config, {"num_nextn_predict_layers": 0})
        config = config if self.routed else with_all_experts_chosen(config)
        return config if self.own_tokens else with_our_tokens(config)

    @property
    def info(self) -> ModelInfo:
        return ModelInfo.of(self.config)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        unused = (_UNTRAINED, "lm_head.") if self.info.tied else _UNTRAINED
        return {name: self.stored[name][1] for name in self._kept if not name.startswith(unused)}

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    def in_stages(self, stages: int) -> Self:
        """With as many more layers as it takes to divide them."""
        whole = text_of(self.whole_config)["num_hidden_layers"]
        return replace(self, layers=min(math.ceil(self.layers / stages) * stages, whole))

    def folder(self, scratch: Path) -> Path:
        """A checkpoint with links to the user's weights. It has none of their code, and no tokenizer."""
        folder = Path(tempfile.mkdtemp(prefix="model-", dir=scratch))
        files = sorted({self.stored[name][0] for name in self._kept})
        links = {file: f"model-{number:05}-of-{len(files):05}.safetensors" for number, file in enumerate(files, 1)}
        for file, link in links.items():
            (folder / link).symlink_to(self.path / file)
        index = {"metadata": {}, "weight_map": {name: links[self.stored[name][0]] for name in self._kept}}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
        (folder / "config.json").write_text(json.dumps(self.config))
        if self.own_tokens and (settings := self.path / "generation_config.json").is_file():
            shutil.copyfile(settings, folder / settings.name)
        return folder

    @property
    def _kept(self) -> list[str]:
        return [name for name in self.stored if not (it := _LAYER.search(name)) or int(it["number"]) < self.layers]

    def device_bytes(self, ranks: int) -> int:
        """A floor for each device: shards of fp32 weights, gradients and two moments, and one unsharded copy.

        verl's FSDP2 loads the whole model onto each device first, and keeps whole gradients between micro-batches.
        """
        return self.parameters * (16 // ranks + 4)


def read_checkpoint(path: Path, transformers: Path | None = None) -> Checkpoint:
    """`transformers` is the package that must know the model."""
    path = path.expanduser().resolve()
    if not path.is_dir():
        raise HilError(f"--model={path} is not a folder", _WHOLE_FOLDER)
    if not (path / "config.json").is_file():
        raise HilError(f"--model={path} has no config.json", _WHOLE_FOLDER)
    config = _read_object(path / "config.json")
    require_trainable(config, f"--model={path}", transformers)
    info, files = ModelInfo.of(config), _weight_files(path)
    stored = {
        name: (os.path.relpath(file, path), shape) for file in files for name, shape in _read_shapes(file).items()
    }
    stamps = tuple((file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in (path / "config.json", *files))
    return Checkpoint(path, stamps, config, stored, _layers_to_keep(path, info, stored))


def _layers_to_keep(path: Path, info: ModelInfo, stored: dict[str, tuple[str, tuple[int, ...]]]) -> int:
    """At least two. A vision tower may feed a layer from each of its marked blocks."""
    tensors: list[dict[str, tuple[int, ...]]] = [{} for _ in range(info.layers)]
    for name, (_, shape) in stored.items():
        if (layer := _LAYER.search(name)) and int(layer["number"]) < info.layers:
            tensors[int(layer["number"])][layer["rest"]] = shape
    if not all(tensors):
        lacking = f"model.layers.{tensors.index({})}.*"
        raise HilError(f"--model={path} cannot be cut: it has no tensor named {lacking}", _WHOLE_FOLDER)
    marked = info.config["vision_config"].get("deepstack_visual_indexes") if info.vision else None
    return min(max(2, layers_for_every_kind(info.config, tensors), len(marked or ())), info.layers)


def shortage(checkpoint: Checkpoint, devices: Sequence[Device], ranks: int) -> str | None:
    """Why `ranks` of these devices cannot train the checkpoint, if they cannot."""
    sizes = [device.memory_total_mb * MIB for device in devices if device.memory_total_mb]
    needed = checkpoint.device_bytes(ranks)
    if not sizes or needed <= min(sizes):
        return None
    return (
        f"--model={checkpoint.path} is too big for {count(ranks, 'device')}: its "
        f"{checkpoint.parameters / 1e9:.3g} billion parameters need {needed / _GIB:.3g} GiB on each, "
        f"and a device has {min(sizes) / _GIB:.3g} GiB"
    )


def refuse_too_big(checkpoint: Checkpoint, devices: Sequence[Device], host_bytes: int = _OF_THE_REFERENCE) -> None:
    """Raise unless some check can train the checkpoint on these devices, and the reference on this host."""
    if cause := shortage(checkpoint, devices, max(1, min(len(devices), MOST_RANKS))):
        raise HilError(cause, f"Choose a smaller checkpoint; checks use at most {MOST_RANKS} devices.")
    host = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if (needed := checkpoint.parameters * host_bytes) > host:
        raise HilError(
            f"--model={checkpoint.path} is too big for this host: its reference needs "
            f"{needed / _GIB:.3g} GiB of memory, and the host has {host / _GIB:.3g} GiB",
            "Choose a smaller checkpoint.",
        )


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


_Usual = TypeVar("_Usual")


@dataclass(frozen=True)
class ModelChoice:
    checkpoint: Checkpoint | None
    devices: Sequence[Device]
    ranks: int

    def choose(self, tiny: _Usual) -> _Usual | Checkpoint:
        """The user's checkpoint if there is one. A check whose devices cannot hold it is skipped."""
        if self.checkpoint is None:
            return tiny
        refuse_too_big(self.checkpoint, self.devices)
        if cause := shortage(self.checkpoint, self.devices, self.ranks):
            raise Unmet(
                cause, "Choose a smaller checkpoint; checks on more devices still run.", Excuse(Cause.MODEL_UNSUITED)
            )
        return self.checkpoint
