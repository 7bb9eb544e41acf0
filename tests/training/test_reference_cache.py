import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from folders import write

from ascend_hil.models.tiny import MOE
from ascend_hil.subjects.lookup import Subjects
from ascend_hil.training import limits
from ascend_hil.training.reference import code_fingerprint, reference_for
from ascend_hil.training.spec import AdamW, TrainingSpec
from ascend_hil.training.trace import Trace

SOURCES = (
    "transformers/__init__.py",
    "transformers/masking_utils.py",
    "transformers/integrations/moe.py",
    "transformers/models/qwen3_5/modeling_qwen3_5.py",
    "torch/__init__.py",
    "torch/version.py",
)


class CountingRanks:
    def __init__(self):
        self.launches = []

    def run(self, program, spec, precision, package, perturbation, seconds):
        self.launches.append(precision)
        time.sleep(0.01)  # lets a rival reach the cache
        return [Trace(weights_in=precision)]


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("ASCEND_HIL_CACHE", str(tmp_path / "cache"))
    return write(tmp_path, dict.fromkeys(SOURCES, ""))


def launches_for(site, *specs):
    code_fingerprint.cache_clear()
    ranks = CountingRanks()
    for spec in specs:
        reference_for(spec, ranks, Subjects([], [str(site)]))
    return ranks.launches


def test_warm_cache_starts_no_process(site):
    assert launches_for(site, TrainingSpec()) == ["fp32"]
    assert launches_for(site, TrainingSpec()) == []
    assert launches_for(site, TrainingSpec(precision="bf16")) == ["bf16"] * limits.BF16_RUNS


def test_each_spec_has_its_own_entry(site):
    base = TrainingSpec()
    others = [replace(base, model=MOE), replace(base, steps=1), replace(base, optimizer=AdamW(clip=9))]
    assert len(launches_for(site, base, *others)) == 4


@pytest.mark.parametrize("name", [name for name in SOURCES if name != "torch/__init__.py"])
def test_edited_source_is_computed_again(site, name):
    launches_for(site, TrainingSpec())
    (site / name).write_text("edited = True")
    assert launches_for(site, TrainingSpec()) == ["fp32"]


def test_damaged_entry_is_computed_again(site):
    launches_for(site, TrainingSpec())
    (entry,) = (file for file in (site / "cache" / "references").iterdir() if not file.suffix)
    entry.write_bytes(entry.read_bytes()[:-1])
    assert launches_for(site, TrainingSpec()) == ["fp32"]


def test_rivals_compute_an_entry_once(site):
    with ThreadPoolExecutor(4) as pool:
        launches = pool.map(lambda _: launches_for(site, TrainingSpec()), range(4))
    assert sorted(map(len, launches)) == [0, 0, 0, 1]
