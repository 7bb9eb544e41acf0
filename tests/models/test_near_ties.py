from pathlib import Path

import pytest
from new_python import python


@pytest.mark.slow
def test_reference_follows_an_engine_at_a_near_tie_and_nowhere_else():
    python("-c", Path(__file__).with_name("near_ties_program.py").read_text())
