import pytest

from ascend_hil.stacks.megatron import require_megatron
from ascend_hil.subjects.lookup import Subjects


@pytest.fixture(autouse=True)
def _megatron_is_installed(subject: Subjects, verl_trains_qwen3_5: None) -> None:
    require_megatron(subject)
