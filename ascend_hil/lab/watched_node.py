"""A copy of a simulated node's files that shows, by their access times, whether a process has read them."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from ascend_hil.node.cann import HOME_VARIABLE
from ascend_hil.node.probe import SIM_NODE_VARIABLE

_TOOLKIT = ("bin", "cann")  # npu-smi, and CANN's version


class WatchedNode:
    def __init__(self, folder: Path) -> None:
        self._copy, self._control = folder / "node", folder / "control"

    def copy(self, node: Mapping[str, str]) -> dict[str, str]:
        """From the variables that select the original to those that select the copy."""
        original = Path(node[SIM_NODE_VARIABLE]).parent
        for name in _TOOLKIT:
            shutil.copytree(original / name, self._copy / name, dirs_exist_ok=True)
        shutil.copy(node[SIM_NODE_VARIABLE], self._copy)
        self._control.write_text("read only to show that this disk keeps access times")
        for file in (*self._files(), self._control):
            os.utime(file, (0, 1))
        names = (SIM_NODE_VARIABLE, HOME_VARIABLE, "PATH")
        return {name: node[name].replace(str(original), str(self._copy)) for name in names}

    @property
    def was_read(self) -> bool:
        return any(file.stat().st_atime for file in self._files())

    @property
    def shows_reads(self) -> bool:
        """False on a disk that keeps no access times."""
        self._control.read_bytes()
        return bool(self._control.stat().st_atime)

    def _files(self) -> list[Path]:
        return list(filter(Path.is_file, self._copy.rglob("*")))
