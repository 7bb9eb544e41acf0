"""The Action's logic, on a git checkout of verl with a fault in its base commit, in its head, or in both."""

import subprocess

import pytest

from ascend_hil.record.store import load_run
from tools import hosted_ci
from tools.faults.plant import installed_file, plant

FILE = "verl/utils/device.py"
OLD_FAULT = ('"Ascend910_93" in', '"Ascend910_94" in')
NEW_FAULT = ('"Ascend950" in', '"Ascend951" in')
MUST_PASS = """
[[check]]
test = "suites/identity/test_live.py::test_generation_of_this_node"
area = "identity"
level = "quick"
generations = ["a2", "a3", "a5"]

[[check]]
test = "suites/identity/test_live.py::test_versions_of_this_node"
area = "identity"
level = "quick"
generations = ["a2", "a3", "a5"]
"""


def commit(checkout, *faults):
    text = installed_file(FILE).read_text()
    for old, new in faults:
        text = text.replace(old, new)
    (checkout / FILE).write_text(text)
    git = ["git", "-C", str(checkout), "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "*.py", "verl/version"], ["commit", "--allow-empty", "-m", "change"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)


@pytest.mark.parametrize(("head", "status"), [([OLD_FAULT], 0), ([OLD_FAULT, NEW_FAULT], 1)], ids=["old", "new"])
def test_a_pull_request_fails_only_on_what_its_base_did_not_have(tmp_path, monkeypatch, head, status):
    checkout, out, summary = tmp_path / "verl", tmp_path / "out", tmp_path / "summary.md"
    plant(FILE, "", checkout)
    commit(checkout, OLD_FAULT)
    commit(checkout, *head)
    policy = tmp_path / "policy.toml"
    policy.write_text('extends = "ci"\nmust_pass = "must-pass.toml"\n')
    (tmp_path / "must-pass.toml").write_text(MUST_PASS)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    monkeypatch.chdir(tmp_path)
    calls = hosted_ci._ascend_hil
    monkeypatch.setattr(hosted_ci, "_ascend_hil", lambda *words: 0 if words[0] == "report" else calls(*words))

    arguments = [f"--out={out}", f"--verl={checkout}", "--base=HEAD~1", f"--policy={policy}"]
    assert hosted_ci.main([*arguments, "--", "suites/identity/test_live.py"]) == status

    assert len(load_run(out / "base").checks) == 1 + status
    assert "<failure" in (out / "junit.xml").read_text()
    assert "test_generation_of_this_node" in summary.read_text().replace("\\", "")
