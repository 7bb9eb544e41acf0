"""The rank program for vllm-ascend's own operators, apart from the others since it imports vLLM."""

from vllm_ascend.utils import enable_custom_op

from ascend_hil.checks import HilError, Rank
from ascend_hil.lab.batches import BatchResult, attempt_from, cases_in
from suites.runtime import vllm_ascend_cases


def on_one_device(rank: Rank, start: int) -> BatchResult:
    if not enable_custom_op():
        raise HilError("vllm-ascend cannot load its own operators", "See its warning in this rank's output.")
    return attempt_from(rank, start, cases_in(vllm_ascend_cases))
