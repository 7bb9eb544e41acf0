"""Questions for verl. Each takes the mocked node's files, or a rank on the live node."""

import builtins
import os
from typing import Any
from unittest import mock

from ascend_hil.subjects.verl_adapter import device as verl

DEFAULT_CANN_HOME = "/usr/local/Ascend/ascend-toolkit/latest"


def generations(_node: Any) -> dict[str, int]:
    return verl.generations()


def generation(_node: Any) -> str:
    return verl.generation()


def versions(_node: Any) -> tuple[str, str]:
    return verl.versions()


def versions_with_cann_at(files: Any, name: str) -> tuple[str, str]:
    os.environ["ASCEND_HOME_PATH"] = str(files.cann_home.rename(files.cann_home.with_name(name)))
    return verl.versions()


def versions_with_cann_at_its_default(files: Any) -> tuple[str, str]:
    """The default prefix is not ours to write, so paths below it are led to the mocked tree."""

    def moved(function: Any) -> Any:
        def call(path: Any, *args: Any, **kwargs: Any) -> Any:
            ours = isinstance(path, str | os.PathLike) and os.fspath(path).startswith(f"{DEFAULT_CANN_HOME}/")
            target = os.fspath(path).replace(DEFAULT_CANN_HOME, str(files.cann_home)) if ours else path
            return function(target, *args, **kwargs)

        return call

    del os.environ["ASCEND_HOME_PATH"]
    with mock.patch.object(os, "stat", moved(os.stat)), mock.patch.object(builtins, "open", moved(open)):
        return verl.versions()


def versions_with_install_info(files: Any, text: str) -> tuple[str, str]:
    files.cann_info.write_text(text)
    return verl.versions()
