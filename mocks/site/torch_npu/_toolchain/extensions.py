"""MindSpeed builds its operators with torch's `load`. This answers by name, and compiles nothing."""

from types import SimpleNamespace
from typing import Any

from npu_formulas.dense import npu_matmul_add_fp32
from npu_formulas.limits import not_modelled
from torch.utils import cpp_extension
from torch.utils.file_baton import FileBaton

_EXTENSIONS = {"npu_matmul_add_fp32": SimpleNamespace(npu_matmul_add_fp32=npu_matmul_add_fp32)}


def install() -> None:
    build_and_load = cpp_extension.load

    def load(name: str, *args: Any, **options: Any) -> Any:
        if "-ltorch_npu" not in (options.get("extra_ldflags") or ()):
            return build_and_load(name, *args, **options)
        if name not in _EXTENSIONS:
            raise not_modelled(f"the C++ extension {name}")
        _take_turn(name)
        return _EXTENSIONS[name]

    cpp_extension.load = load


def _take_turn(name: str) -> None:
    """As a real build does. It waits for ever on a lock that a killed build left."""
    lock = FileBaton(f"{cpp_extension._get_build_directory(name, verbose=False)}/lock")
    if lock.try_acquire():
        lock.release()
    else:
        lock.wait()
