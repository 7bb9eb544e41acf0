"""The profiler is not modelled. vllm-ascend imports this name in every worker."""

from types import SimpleNamespace

dynamic_profile = SimpleNamespace()
