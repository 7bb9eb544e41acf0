"""Installs a part of the simulated node when its library is imported. Most processes need none of those."""

import importlib.abc
import importlib.util
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Installers = Mapping[str, Callable[[ModuleType], None]]  # by the library's module


def after_imports(installers: Installers) -> None:
    sys.meta_path.insert(0, _AfterImport(installers))
    for name in filter(sys.modules.get, installers):
        installers[name](sys.modules[name])


class _AfterImport(importlib.abc.MetaPathFinder):
    def __init__(self, installers: Installers) -> None:
        self._installers = installers
        self._searching: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._installers or name in self._searching:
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
                self._installers[name](module)

            spec.loader.exec_module = execute_and_install  # type: ignore[method-assign]
        return spec
