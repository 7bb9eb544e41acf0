"""The check of the attention mask's memory, on copies of verl that allocate as a real node would."""

import pytest

from tools.copies import copy_with, installed_file
from tools.faults.trials import catching_check

FILE = "verl/models/mcore/util.py"
LINE = "    return (~attn_mask).unsqueeze(1).contiguous()"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "fails"), [("16 << 20", False), ("seq_len**2", True)], ids=["workspace", "fifth-mask"]
)
@pytest.mark.long
def test_only_memory_that_grows_with_the_row_counts(size, fails):
    text = installed_file(FILE).read_text()
    assert text.count(LINE) == 1
    held = f"    held = [attn_mask.new_empty({size}), ~attn_mask, ~attn_mask]\n    del held"
    selection = ["-m", "a5", "suites/megatron/test_memory.py", "-k", "long_row"]
    changed = {FILE: text.replace(LINE, f"{held}\n{LINE}")}
    assert bool(catching_check(lambda folder: copy_with(changed, folder), [selection])) is fails
