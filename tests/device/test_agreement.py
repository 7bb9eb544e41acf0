"""The simulated device, held to the real torch_npu as it runs on the fake CANN. answers.py has the questions."""

import json
from pathlib import Path

import pytest

from ascend_hil.paths import root

pytestmark = pytest.mark.slow  # the first use runs pip and the compiler

QUESTIONS = Path(__file__).with_name("answers.py")
# Each with the words of its row in docs/simulation.md.
DIFFERENCES = {
    "allocated for 512 bytes": "Allocated for 512 bytes",
    "reserved": "Reserved memory",
    "offset after a draw": "A generator's offset",
    "an export keeps the address": "`data_ptr()` after an export",
    "attention is fused": "`scaled_dot_product_attention`",
    "empty in channels_last": "`channels_last`",
}


def essence(answer):
    """The simulated HCCL names the call in its errors."""
    return answer.rpartition(": ")[2] if isinstance(answer, str) else answer


def test_the_two_agree_but_for_the_listed_differences(python_on_a2, on_the_wheel):
    simulated, real = (
        json.loads(output.splitlines()[-1])
        for output in (python_on_a2(QUESTIONS), on_the_wheel(QUESTIONS, profile="a2").output)
    )
    differing = {
        name: (simulated[name], real[name]) for name in real if essence(simulated[name]) != essence(real[name])
    }
    assert differing.keys() == DIFFERENCES.keys(), differing
    manual = (root() / "docs" / "simulation.md").read_text()
    assert [words for words in DIFFERENCES.values() if f"| {words}" not in manual] == []
