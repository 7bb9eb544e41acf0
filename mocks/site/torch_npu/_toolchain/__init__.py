"""What the vendor's Python needs beside torch_npu: triton-ascend, and the extensions that it builds or ships."""

import importlib
import os
import sys
from types import ModuleType

from .._imports import after_imports
from .compiled_parts import CompiledPartFinder

_PARTS = {"triton": "triton_ascend", "torch.utils.cpp_extension": "extensions", "vllm_ascend.utils": "compiled_parts"}


def _install_part(library: ModuleType) -> None:
    importlib.import_module(f"{__name__}.{_PARTS[library.__name__]}").install()


def install() -> None:
    """Only where triton interprets its kernels. The simulated node turns that on for the release that it supports."""
    if os.environ.get("TRITON_INTERPRET") == "1":
        sys.meta_path.insert(0, CompiledPartFinder())
        after_imports(dict.fromkeys(_PARTS, _install_part))
