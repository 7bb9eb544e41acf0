"""Every command explains itself, and starts nothing while it does."""

import os

import pytest
from new_python import python
from test_image_pytest import PINNED

from ascend_hil.cli import COMMANDS, main
from ascend_hil.paths import root
from tools.install.wheels import parse_release, unpacked_wheel


@pytest.mark.parametrize("command", ["", *(name for name in COMMANDS if name != "run")])
def test_a_command_prints_its_help(command, capsys):
    with pytest.raises(SystemExit) as ended:
        main([*command.split(), "--help"])
    assert ended.value.code == 0
    assert capsys.readouterr().out.startswith(f"usage: ascend-hil {command}")


@pytest.mark.parametrize("releases", [(), pytest.param(PINNED, marks=pytest.mark.slow)], ids=["installed", "8.3.2"])
@pytest.mark.parametrize(
    "command",
    [["ascend_hil", "run", "--help"], ["ascend_hil", "run", "-m", "a5", "-h"], ["pytest", "--help", str(root())]],
    ids=["run", "run-with-options", "pytest"],
)
def test_pytests_help_lists_our_options(command, releases, tmp_path):
    wheels = [str(unpacked_wheel(*parse_release(release), root() / ".tools")) for release in releases]
    done = python("-m", *command, cwd=tmp_path, PYTHONPATH=os.pathsep.join([*wheels, str(root())]))
    assert done.stderr == ""
    assert "--devices" in done.stdout
    assert not list(tmp_path.iterdir())
