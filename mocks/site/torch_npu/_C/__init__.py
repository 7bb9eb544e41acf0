"""The private names that MindSpeed and vllm-ascend read."""

from .._ops.limits import unusable
from . import _distributed_c10d as _distributed_c10d

_NPUTaskGroupHandle = unusable("graphs")
