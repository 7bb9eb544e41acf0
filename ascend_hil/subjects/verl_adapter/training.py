"""Where verl's releases differ in training. Only ranks import this."""

import contextlib
import dataclasses
import functools
import importlib
import pickle
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import hydra
import torch
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf
from transformers import AutoModelForImageTextToText

from ascend_hil.subjects.features import missing, option

_PATCHED_MODELS = ("qwen2", "qwen2_5_vl", "qwen3", "qwen3_moe", "qwen3_next", "qwen3_vl", "qwen3_vl_moe", "qwen3_5_moe")
_IMPORTED_LATE = (
    "verl.models.transformers.qwen3_5",
    "transformers.models.qwen3_vl.processing_qwen3_vl",
    "torch.distributed.checkpoint.state_dict",
    "torch.nested._internal.ops",
    *(f"transformers.models.{model}.modeling_{model}" for model in _PATCHED_MODELS),
)
# verl has announced that this option goes, together with the backend that any other value chooses.
_IMPLIED_ONCE_REMOVED = {"McoreEngineConfig.vanilla_mbridge": False}
_ENGINE_CONFIGS = {"fsdp_config": "FSDPEngineConfig", "megatron": "McoreEngineConfig"}
_ONE_EXPERT = re.compile(r"(?P<block>.*\.experts)\.(?P<number>\d+)\.(?P<part>gate|up|down)_proj\.weight")


@functools.cache
def import_ahead() -> None:
    """What verl imports as it builds an engine. Called before ranks are forked, it saves each of them seconds."""
    importlib.import_module("verl.workers.engine")
    for name in _IMPORTED_LATE:
        with contextlib.suppress(ImportError):  # if it matters, the engine will say so
            importlib.import_module(name)
    AutoModelForImageTextToText._model_mapping.keys()  # verl lists them, which imports every such model
    with contextlib.suppress(ImportError):  # transformers 5 builds this table, of all models, on its first load
        importlib.import_module("transformers.conversion_mapping").get_checkpoint_conversion_mapping("qwen3_5")
    compose_ahead()


def compose_ahead(*groups: str) -> None:
    """Reading verl's YAML files takes a rank about a second. Called before ranks are forked, it is done once."""
    with contextlib.suppress(Exception):  # each check that needs them will say what is wrong
        # The first override and the first interpolation also build their parsers' tables.
        OmegaConf.to_container(composed([*groups, "++trainer.logger=[console]"]), resolve=True)


def has_option(config_class: type, name: str) -> bool:
    return any(field.name == name for field in dataclasses.fields(config_class))


def configured(config_class: type, **options: Any) -> Any:
    """One of verl's config objects. Only a release older than an option is excused for lacking it."""
    return config_class(**{name: value for name, value in options.items() if _takes(config_class, name, value)})


def composed(overrides: Sequence[str]) -> DictConfig:
    """The config that `python -m verl.trainer.main_ppo` gets. Engine options are held to the rule of `configured`."""
    configs, kept = importlib.import_module("verl.workers.config"), []
    for each in OverridesParser.create().parse_overrides(list(overrides)):
        section, name = ["", *each.key_or_group.split(".")][-2:]
        if section not in _ENGINE_CONFIGS or _takes(getattr(configs, _ENGINE_CONFIGS[section]), name, each.value()):
            kept.append(each)
    # Hydra first reads the files that the groups choose, and then sets values in their order.
    groups = [each for each in kept if each.key_or_group == "model_engine" or each.package]
    config: DictConfig = pickle.loads(_from_files(*(each.input_line for each in groups)))
    ConfigLoaderImpl._apply_overrides_to_config([each for each in kept if each not in groups], config)
    return config


@functools.cache
def _from_files(*groups: str) -> bytes:
    with hydra.initialize_config_module("verl.trainer.config", version_base=None):
        return pickle.dumps(hydra.compose("ppo_trainer", list(groups)))


def _takes(config_class: type, field: str, value: Any) -> bool:
    if has_option(config_class, field):
        return True
    name = f"{config_class.__name__}.{field}"
    if (name, value) not in _IMPLIED_ONCE_REMOVED.items():
        raise missing(option(name))
    return False


def with_experts_stacked(
    tensors: Iterable[tuple[str, torch.Tensor]], experts: int
) -> Iterator[tuple[str, torch.Tensor]]:
    """Published checkpoints stack a layer's experts. Some releases export a key for each, as vLLM loads them."""
    waiting: dict[str, dict[tuple[str, int], torch.Tensor]] = {}
    for name, tensor in tensors:
        match = _ONE_EXPERT.fullmatch(name)
        if match is None:
            yield name, tensor
            continue
        block = waiting.setdefault(match["block"], {})
        block[match["part"], int(match["number"])] = tensor.cpu().clone()
        if block.keys() == {(part, number) for part in ("gate", "up", "down") for number in range(experts)}:
            gate, up, down = (torch.stack([block[part, n] for n in range(experts)]) for part in ("gate", "up", "down"))
            yield f"{match['block']}.gate_up_proj", torch.cat([gate, up], dim=1)
            yield f"{match['block']}.down_proj", down
            del waiting[match["block"]]
    if waiting:
        raise AssertionError(f"the export of {min(waiting)} does not have three tensors for each of {experts} experts")
