"""Nodes to test on: generated ones, and public captures when ASCEND_HIL_CAPTURES names their folder."""

import json
import os
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st

from ascend_hil.node.generations import soc_names, traits_of
from ascend_hil.node.model import Process
from ascend_hil.node.profile import Chip, Profile
from ascend_hil.node.smi_text import HEALTH_STATES

quick = settings(max_examples=40)

processes = st.builds(
    Process,
    pid=st.integers(1, 4_194_304),
    name=st.sampled_from(
        ["", "python3.11", "ray::WorkerDict", "VLLM::Worker TP", "it's $(a) `b`", '"\\', "训练", "42"]
    ),
    memory_mb=st.none() | st.integers(0, 140_000),
)


@st.composite
def profiles(draw):
    # The pre-release spellings of A5 were never seen on a node, so what npu-smi prints for them is unknown.
    generation = draw(st.sampled_from(["a2", "a3", "a5", "other"]))
    names = [name for name, its in soc_names().items() if its == generation and "910_95" not in name]
    count, chips = traits_of(generation).chips_per_card, []
    for card in sorted(draw(st.sets(st.integers(0, 15) | st.just(32768), min_size=1, max_size=4))):
        for chip in range(count):
            total = draw(st.sampled_from([8192, 32768, 65536, 131072]))
            used, health = draw(st.integers(0, total)), draw(st.sampled_from(HEALTH_STATES))
            users = tuple(draw(st.lists(processes, max_size=2)))
            chips.append(Chip(card, chip, card * count + chip, total, used, health, users))
    driver = draw(st.sampled_from(["23.0.2.1", "24.1.RC2", "25.3.rc1", "25.5.t3.b001", "25.7.rc1.10"]))
    return Profile("generated", draw(st.sampled_from(names)), driver, "9.0.0", tuple(chips))


def captures(prefix):
    """Parameters of (path, the index's entry)."""
    folder = os.environ.get("ASCEND_HIL_CAPTURES")
    if not folder:
        skip = pytest.mark.skip(reason="set ASCEND_HIL_CAPTURES to a folder of npu-smi captures with an index.json")
        return [pytest.param(None, None, marks=skip)]
    index = json.loads((Path(folder) / "index.json").read_text())["captures"]
    return [pytest.param(Path(folder) / e["file"], e, id=e["file"]) for e in index if e["file"].startswith(prefix)]
