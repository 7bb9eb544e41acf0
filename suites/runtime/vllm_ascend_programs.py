"""The rank program for vllm-ascend's own operators, apart from the others since it imports vLLM."""

from vllm_ascend.utils import enable_custom_op

from ascend_hil.errors import HilError
from ascend_hil.ranks.program import Rank

from . import vllm_ascend_cases
from .batches import Batch, attempt_from
from .outcomes import cases_in


def on_one_device(rank: Rank, start: int) -> Batch:
    if not enable_custom_op():
        raise HilError("vllm-ascend cannot load its own operators", "See its warning in this rank's output.")
    return attempt_from(rank, start, cases_in(vllm_ascend_cases))
