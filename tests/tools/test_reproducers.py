"""The scripts that go to upstream with a report."""

import ast
import contextlib
import os
import runpy
import sys
from pathlib import Path

import pytest

from ascend_hil.defects import load_defects
from ascend_hil.defects.loading import reproducer_of
from ascend_hil.paths import root
from ascend_hil.ranks.server import Server
from ascend_hil.subjects.provenance import describe_subjects

SUITES = root() / "suites"
UNREPORTED = [each for each in load_defects(SUITES) if each.open and not each.link]
NEEDS_MORE_THAN_VERL = ("megatron", "mindspeed", "vllm", "npu", "torch.distributed", "peft")


def test_each_unreported_open_defect_has_one_that_needs_nothing_of_ours():
    ours = {"ascend_hil", "fixtures", "mocks", "suites", "tools"}
    for defect in UNREPORTED:
        nodes = list(ast.walk(ast.parse((reproducer_of(defect, SUITES)).read_text())))
        imported = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        imported += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        assert not ours & {name.partition(".")[0] for name in imported}, defect.id


def needs_only_verl(defect):
    text = (reproducer_of(defect, SUITES)).read_text().lower()
    return defect.id.startswith("verl-") and not any(word in text for word in NEEDS_MORE_THAN_VERL)


def complaint_of(script):
    """What it exits with. An exception is no report of the defect."""
    sys.argv = [script]
    try:
        runpy.run_path(script, run_name="__main__")
    except SystemExit as ended:
        return ended.code


@pytest.mark.slow
def test_those_that_need_only_verl_report_their_defect(tmp_path):
    subjects = describe_subjects([])
    present = [defect for defect in UNREPORTED if needs_only_verl(defect) and defect.present_in(subjects)]
    assert present
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    with contextlib.closing(Server(environment, tmp_path, [__name__, "verl.trainer.ppo.ray_trainer"])) as server:
        for defect in present:
            with contextlib.closing(server.fork()) as child:
                complaint = child.call(complaint_of, str(reproducer_of(defect, SUITES)), seconds=600)
            assert complaint, defect.id
