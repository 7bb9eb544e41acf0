"""pytest keeps its temporary folders for three runs, which with --model is gigabytes on a shared node."""

import re
from types import SimpleNamespace

from ascend_hil.paths import root
from ascend_hil.plugin.state import SESSION
from fixtures import model


def test_no_check_uses_pytests_temporary_folders():
    files = [*root().glob("suites/**/*.py"), *root().glob("fixtures/*.py")]
    assert [file for file in files if re.search(r"(?<!`)\b(tmp_path|tmpdir)(_factory)?\b", file.read_text())] == []


def test_a_checks_folder_is_inside_the_runs_scratch_and_goes_with_the_check(tmp_path):
    session = SimpleNamespace(lab=SimpleNamespace(helpers=SimpleNamespace(scratch=tmp_path)))
    for folder in model.folder.__wrapped__(SimpleNamespace(config=SimpleNamespace(stash={SESSION: session}))):
        (folder / "weights").touch()
        assert folder.parent == tmp_path
    assert list(tmp_path.iterdir()) == []
