"""Checks whose launches learn about their node in each way that there is. test_reuse.py names this file."""

import pytest

from ascend_hil.ranks import RankModule

programs = RankModule("suites.runtime.learning")
names_on_import = RankModule("suites.runtime.names_on_import")
lists_on_import = RankModule("suites.runtime.lists_on_import")
keeps_a_path = RankModule("suites.runtime.keeps_a_path")
WAYS = ["nothing", "name", "gelu", "memory", "smi", "cann", "description", "in_a_child", "crash", "mistake"]


@pytest.mark.parametrize("way", WAYS)
def test_learns(ranks, measure, way):
    measure.observe("answer", ranks.run(getattr(programs, way))[0])


@pytest.mark.parametrize("module", [names_on_import, lists_on_import], ids=["name", "smi"])
def test_on_import(ranks, measure, module):
    measure.observe("answer", ranks.run(module.at_import)[0])


def test_by_a_kept_path(ranks, measure):
    measure.observe("answer", ranks.run(keeps_a_path.version)[0])


def test_from_verl(ranks, measure):
    measure.observe("answer", ranks.run(programs.from_verl)[0])


def test_twice(ranks):
    assert ranks.run(programs.process) != ranks.run(programs.process)


@pytest.mark.parametrize("way", ["nothing", "gelu"], ids=["alike", "by_chip"])
def test_files(ranks, measure, folder, way):
    ranks.run(programs.save, folder, way)
    measure.observe("answer", ranks.run(programs.load, folder)[0])
    measure.observe(
        "left", {it.name: (it.stat().st_mode, it.is_file() and it.read_text()) for it in sorted(folder.rglob("*"))}
    )


def test_own_folder(ranks, tmp_path):
    ranks.run(programs.write, tmp_path / "written")
    assert (tmp_path / "written").exists()
