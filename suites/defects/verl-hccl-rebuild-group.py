"""With rebuild_group, verl's HCCL engine calls a method that vllm-ascend lacks. Needs vllm-ascend and one NPU."""

from types import SimpleNamespace

from verl.checkpoint_engine.hccl_checkpoint_engine import HCCLCheckpointEngine
from vllm_ascend.distributed.device_communicators.pyhccl import PyHcclCommunicator

communicator = PyHcclCommunicator.__new__(PyHcclCommunicator)
vars(communicator).update(comm=None, available=False, disabled=True)
try:
    HCCLCheckpointEngine.finalize(SimpleNamespace(rebuild_group=True, rank=0, pyhccl=communicator))
except AttributeError as error:
    raise SystemExit(f"finalize raises: {error}") from None
print("finalize destroyed the group")
