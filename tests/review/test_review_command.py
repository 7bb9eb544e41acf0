"""`ascend-hil review` and the Action, on checkouts of the real verl and of a toy."""

import json
import re
import shutil
from xml.etree import ElementTree

import pytest
from folders import commit, write
from toy import contents

from ascend_hil import cli
from ascend_hil.record.store import load_run
from ascend_hil.review.runner import Runner
from tools import hosted_ci
from tools.copies import installed_files

DEVICE = "verl/utils/device.py"
TOY = {"verl/__init__.py": "size = 1\n", "verl/README.md": "", "examples/run.sh": ""}


@pytest.fixture
def review(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("ascend_hil.cli.review.interrupt_on_signals", lambda: None)
    monkeypatch.setattr("ascend_hil.review.runner.cache_dir", lambda _: tmp_path)

    def review(*arguments):
        status = cli.main(["review", f"--verl={tmp_path / 'verl'}", *arguments])
        return status, "".join(capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    return review


@pytest.mark.slow
def test_a_pull_request_gets_one_verdict_on_what_it_broke_and_not_on_what_its_base_had(tmp_path, monkeypatch):
    checkout, out, summary = tmp_path / "verl", tmp_path / "out", tmp_path / "summary.md"
    had = installed_files()[DEVICE].replace(b'"Ascend910_93" in', b'"Ascend910_94" in')
    base = commit(checkout, {**installed_files(), DEVICE: had})
    commit(checkout, {DEVICE: had.replace(b'"Ascend950" in', b'"Ascend951" in') + b"def new():\n    return 1\n"})
    before = contents(checkout)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))

    status = hosted_ci.main(
        [f"--out={out}", f"--verl={checkout}", f"--base={base}", "--areas=identity", "--level=quick"]
    )

    review = load_run(out / "run").review
    broken = {check for entry in review.entries if entry.effect.is_regression for check in entry.checks}
    assert status == 1 and "suites/identity/test_live.py::test_generation_of_this_node[a5]" in broken
    assert "suites/identity/test_live.py::test_generation_of_this_node[a3]" not in broken
    assert review.unreached == {DEVICE: (had.count(b"\n") + 1, had.count(b"\n") + 2)}
    assert summary.read_text().startswith("## FAIL") and f"--verl={checkout}" in review.entries[0].reproduce
    assert len(ElementTree.parse(out / "junit.xml").findall("*/failure")) == len(broken) + 1
    assert review.entries[0].title.partition(":")[0] in (out / "run/index.html").read_text()
    assert cli.main(["gate", str(out / "run"), "--policy=ci"]) == 1
    assert contents(checkout) == before


def test_a_change_to_docs_scripts_and_comments_runs_nothing_and_passes_everywhere(review, tmp_path, monkeypatch):
    monkeypatch.delattr(Runner, "run")
    commit(tmp_path / "verl", TOY)
    write(tmp_path / "verl", {"verl/__init__.py": "size = 1  # one\r\n", "verl/README.md": "a", "examples/run.sh": "b"})
    monkeypatch.chdir(tmp_path / "verl")
    monkeypatch.setenv("ASCEND_HIL_CACHE", str(tmp_path / "cache"))
    before = contents(tmp_path / "verl")
    status, text = review("HEAD", "--json")
    answer = json.loads(text)
    assert (status, answer["passes"], answer["entries"]) == (0, True, [])
    assert not ElementTree.parse(f"{answer['folder']}/junit.xml").findall("*/failure")
    assert contents(tmp_path / "verl") == before


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["0123abc"], "git fetch"),
        (["--", "--output=x"], "git fetch"),
        (["HEAD~1"], "has no verl package"),
        (["HEAD", "--areas=fsdp, fdsp"], "no area 'fdsp'"),
    ],
)
def test_unusable_input_gets_one_line_with_its_remedy(review, tmp_path, arguments, said):
    commit(tmp_path / "verl", {"README": ""})
    commit(tmp_path / "verl", TOY)
    status, text = review(*arguments)
    assert (status, text.count("\n")) == (2, 1) and said in text


def test_a_folder_that_is_no_checkout_is_refused(review, tmp_path):
    write(tmp_path / "verl", TOY)
    status, text = review("HEAD")
    assert (status, text.count("\n")) == (2, 1) and "not a git checkout" in text


@pytest.mark.parametrize(
    ("base", "status", "said"), [("size = 1", 1, "verl does not import"), ("import gone", 2, "No module named 'gone'")]
)
@pytest.mark.slow
def test_a_version_that_does_not_import(review, tmp_path, base, status, said):
    commit(tmp_path / "verl", {"verl/__init__.py": base})
    write(tmp_path / "verl", {"verl/__init__.py": "import absent"})
    done = review("HEAD", "--level=quick")
    assert done[0] == status and said in done[1]


def without_the_load(files):
    file, call = "verl/workers/rollout/vllm_rollout/utils.py", b"model.load_weights(param_updates)"
    assert call in files[file]
    return files | {file: files[file].replace(call, b"pass")}


def with_the_decorator_last(files):
    file = "verl/trainer/ppo/core_algos.py"
    [decorator] = re.findall(rb"^def register_adv_est.*?(?=^def )", files[file], re.MULTILINE | re.DOTALL)
    return files | {file: files[file].replace(decorator, b"") + decorator}


REAL_CHANGES = {
    "no load": (without_the_load, "rollout: "),
    "syntax error": (lambda files: files | {"verl/trainer/main_ppo.py": b"def ("}, "main_ppo does not import"),
    "no v1": (lambda files: {name: files[name] for name in files if "ppo/v1/" not in name}, "verl/trainer/ppo/v1/"),
    "decorator last": (with_the_decorator_last, "'register_adv_est' is not defined"),
}


@pytest.mark.slow
@pytest.mark.parametrize("change", REAL_CHANGES)
@pytest.mark.long
def test_a_change_that_breaks_the_real_verl_does_not_pass(review, tmp_path, change):
    make, said = REAL_CHANGES[change]
    commit(tmp_path / "verl", installed_files())
    shutil.rmtree(tmp_path / "verl/verl")
    write(tmp_path / "verl", make(dict(installed_files())))
    narrowed = ("--areas=rollout", "--level=standard") if change == "no load" else ("--areas=stack", "--level=quick")
    status, text = review("HEAD", *narrowed)
    assert status == 1 and said in text, text
