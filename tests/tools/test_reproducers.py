"""The scripts that go to upstream with a report, and the tool that runs them."""

import ast

import pytest
from new_python import python

from ascend_hil.defects import load_defects
from ascend_hil.defects.loading import reproducer_of
from ascend_hil.paths import root
from tools.fixes import needs_a_fix
from tools.reproducers import launch_of

SUITES = root() / "suites"
OPEN = [each for each in load_defects(SUITES) if each.open]
ENTRY = """[[defect]]
id = "{id}"
title = "A"
severity = "crash"
open = true
checks = ["a/*"]
exceptions = [{{ kind = "ValueError", origins = ["a.py:b"], text = "as predicted" }}]
affects = [{{ verl = "{versions}" }}]
"""
# A process of its own, since the tool moves into a private network.
RUN = """import os, pathlib, sys
from ascend_hil.defects import load_defects
from tools.reproducers import reproduce
suites = pathlib.Path(sys.argv[1])
for result in reproduce(load_defects(suites), os.environ, suites):
    print(result.defect, result.outcome.name)
"""


def test_each_unreported_open_defect_and_each_fix_has_one():
    assert [each.id for each in OPEN if (needs_a_fix(each) or not each.link) and not reproducer_of(each, SUITES)] == []


def test_none_needs_anything_of_ours():
    ours = {"ascend_hil", "fixtures", "mocks", "suites", "tools"}
    for script in SUITES.glob("defects/*.py"):
        nodes = list(ast.walk(ast.parse(script.read_text())))
        imported = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        imported += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        assert not ours & {name.partition(".")[0] for name in imported}, script.name


def test_one_that_takes_arguments_gives_its_command():
    for script in SUITES.glob("defects/*.py"):
        assert "sys.argv[1]" not in script.read_text() or launch_of(script).arguments, script.name


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("verl-clip-ratio-ignored", {"ranks": 0, "node": "", "preload": ("verl.trainer.ppo.ray_trainer",)}),
        ("verl-mooncake-casts", {"preload": ()}),
        ("torch-npu-scatter-ignores-strides", {"ranks": 2, "node": "a5", "arguments": []}),
        ("vllm-gathers-a-whole-adapter", {"ranks": 0, "node": "a3"}),
        ("verl-flash-attention-default-is-lost", {"needs_mindspeed": True, "preload": ()}),
        ("vllm-ascend-ignores-logprobs-mode", {"variables": {"VLLM_ASCEND_ENABLE_NZ": "0"}}),
        ("vllm-ascend-a5-has-no-lora-kernels", {"arguments": ["QWEN3_5_MODEL", "8"]}),
    ],
)
def test_the_docstring_says_how_to_start_it(name, expected):
    launch = launch_of(SUITES / "defects" / f"{name}.py")
    assert {key: getattr(launch, key) for key in expected} == expected


def test_only_a_complaint_or_the_predicted_exception_shows_a_defect(tmp_path):
    scripts = {
        "complains": ("raise SystemExit(True)", "SHOWS"),
        "predicted": ("raise ValueError('as ' + 'predicted')", "SHOWS"),
        "quiet": ("raise SystemExit(False)", "SILENT"),
        "broken": ("import no_such_module", "CRASHES"),
        "dies": ("import os; os._exit(1)", "CRASHES"),
        "old": ("raise SystemExit(True)", "CANNOT_RUN"),
    }
    (tmp_path / "defects").mkdir()
    for name, (source, _) in scripts.items():
        entry = ENTRY.format(id=name, versions="<0.1" if name == "old" else ">=0.1")
        (tmp_path / "defects" / f"{name}.toml").write_text(entry)
        (tmp_path / "defects" / f"{name}.py").write_text(source)
    done = python("-c", RUN, tmp_path)
    assert dict(map(str.split, done.stdout.splitlines())) == {name: answer for name, (_, answer) in scripts.items()}
