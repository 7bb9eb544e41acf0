"""verl's LoRA on Megatron imports `create_peft`, which the bridge that its Ascend images pin does not have.

Needs verl, Megatron-Bridge de93536e, megatron-core and triton, on a CPU.
"""

import importlib.util
import sys
from types import SimpleNamespace

from verl.workers.config.megatron_peft import get_peft_cls

for package in ("", ".peft", ".utils"):
    name = f"megatron.bridge{package}"  # without its __init__, which needs Transformer Engine
    sys.modules[name] = importlib.util.module_from_spec(importlib.util.find_spec(name))  # type: ignore[arg-type]
importlib.import_module("megatron.bridge.peft.utils")

try:
    get_peft_cls(SimpleNamespace(lora={"rank": 8}), bridge=object(), provider=object())
except ImportError as error:
    raise SystemExit(f"with lora.rank=8: {error}") from None
