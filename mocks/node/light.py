"""The light depth: this very process sees another node, for the length of a `with` block."""

import importlib.machinery
import os
import platform
import sys
import tempfile
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, get_args

from ascend_hil.node.cann import HOME_VARIABLE
from ascend_hil.node.mask import MASK_VARIABLE, MOUNT_VARIABLE, visible_logical_ids
from ascend_hil.node.profile_model import NodeFiles, Profile, TorchNpu

from .files import write_node_files

_UNSET: Any = object()


@contextmanager
def light_node(
    profile: Profile, folder: Path, torch_npu: TorchNpu, environment: Mapping[str, str | None]
) -> Iterator[NodeFiles]:
    if torch_npu not in get_args(TorchNpu):
        raise ValueError(f"torch_npu must be one of {get_args(TorchNpu)}, not {torch_npu!r}")
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        own_folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="node-", dir=folder.absolute()))
        stack.enter_context(_patched(vars(platform), {"machine": lambda: profile.architecture}))
        files = write_node_files(profile, Path(own_folder))
        variables = {
            "PATH": _path_with_only(files.smi),
            HOME_VARIABLE: str(files.cann_home),
            MASK_VARIABLE: None,
            MOUNT_VARIABLE: None,
            **environment,
        }
        stack.enter_context(_patched(os.environ, {k: _UNSET if v is None else v for k, v in variables.items()}))
        stack.enter_context(_patched(sys.modules, _modules(profile, torch_npu)))
        yield files


def _path_with_only(smi: Path) -> str:
    """A case that deletes the fake must find no npu-smi at all, on a lab node too."""
    others = [entry for entry in os.get_exec_path() if not os.access(f"{entry or '.'}/{smi.name}", os.F_OK)]
    return os.pathsep.join([str(smi.parent), *others])


def _modules(profile: Profile, state: TorchNpu) -> dict[str, ModuleType | None]:
    if state == "absent":
        return {"torch_npu": None, "torch_npu.npu": None}  # None makes `import` raise ModuleNotFoundError

    def device_count() -> int:
        return len(visible_logical_ids(os.environ.get(MASK_VARIABLE), len(profile.chips)))

    def get_device_name(device_name: int | None = None) -> str:
        if state == "raising":
            raise RuntimeError(
                "Cannot re-initialize NPU in forked subprocess. "
                "To use NPU with multiprocessing, you must use the 'spawn' start method"
            )
        if not 0 <= (device_name or 0) < device_count():
            raise AssertionError("Invalid device id")
        return profile.soc_name

    npu = _module(
        "torch_npu.npu",
        device_count=device_count,
        get_device_name=get_device_name,
        is_available=lambda: device_count() > 0,
    )
    package = _module("torch_npu", npu=npu, __version__="0+simulated", __ascend_hil_simulated__=True, __path__=[])
    return {"torch_npu": package, "torch_npu.npu": npu}


def _module(name: str, **attributes: object) -> ModuleType:
    module = ModuleType(name)
    module.__spec__ = importlib.machinery.ModuleSpec(name, None, origin=__file__)  # find_spec raises without one
    vars(module).update(attributes)
    return module


@contextmanager
def _patched(mapping: MutableMapping[str, Any], values: Mapping[str, Any]) -> Iterator[None]:
    """Restores only these keys: modules that the block imports for the first time must stay imported."""
    before = {key: mapping.get(key, _UNSET) for key in values}
    try:
        _assign(mapping, values)
        yield
    finally:
        _assign(mapping, before)


def _assign(mapping: MutableMapping[str, Any], values: Mapping[str, Any]) -> None:
    for key, value in values.items():
        if value is _UNSET:
            mapping.pop(key, None)
        else:
            mapping[key] = value
