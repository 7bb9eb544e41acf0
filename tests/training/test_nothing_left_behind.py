"""pytest keeps its temporary folders for three runs, which with --model is gigabytes on a shared node."""

import re

from ascend_hil.lab.check_folder import CheckFolder
from ascend_hil.paths import root


def test_no_check_uses_pytests_temporary_folders():
    files = [*root().glob("suites/**/*.py"), *root().glob("fixtures/*.py")]
    assert [file for file in files if re.search(r"(?<!`)\b(tmp_path|tmpdir)(_factory)?\b", file.read_text())] == []


def test_a_checks_folder_is_inside_the_runs_scratch_and_goes_with_the_check(tmp_path):
    with CheckFolder.of(tmp_path, "test_saving[a5]").held() as folder:
        (folder / "weights").touch()
        assert folder.parent == tmp_path
    assert not folder.exists()
