"""What the vendor's Python needs beside torch_npu: triton-ascend, and the extensions that it builds or ships.

Each part is installed when its library is imported. Those are slow to import, and most processes need none of them.
"""

import importlib
import importlib.abc
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from .compiled_parts import Finder

_PARTS = {"triton": "triton_ascend", "torch.utils.cpp_extension": "extensions", "vllm_ascend.utils": "compiled_parts"}


class _AfterImport(importlib.abc.MetaPathFinder):
    def __init__(self) -> None:
        self._searching: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _PARTS or name in self._searching:
            return None
        self._searching.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching.remove(name)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_install(module: ModuleType) -> None:
                execute(module)
                _install_part(name)

            spec.loader.exec_module = execute_and_install  # type: ignore[method-assign]
        return spec


def _install_part(library: str) -> None:
    importlib.import_module(f"{__name__}.{_PARTS[library]}").install()


def install() -> None:
    """Only where triton interprets its kernels. The simulated node turns that on for the release that it supports."""
    if os.environ.get("TRITON_INTERPRET") == "1":
        sys.meta_path[:0] = [Finder(), _AfterImport()]
        for library in filter(sys.modules.get, _PARTS):
            _install_part(library)
