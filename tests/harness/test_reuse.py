"""A launch stands for another generation's only if that one would have learnt the same."""

import subprocess
import sys

import pytest
from planted_project import Pytest

from ascend_hil.lab.fork_servers import WatchedNode
from ascend_hil.lab.reuse import only_reports
from ascend_hil.node.profile import load_profile
from ascend_hil.paths import root
from ascend_hil.record.model import Outcome
from ascend_hil.record.store import load_run
from ascend_hil.report.facts import reused_from
from ascend_hil.simulation import simulated_environment
from tools.copies import copy_with, installed_file

CHECKS = "suites/runtime/reusing.py"


@pytest.fixture(scope="module")
def reusing(project):
    return Pytest(project, CHECKS).finish()


def launched(done, name):
    return [check.generation for check in done.run.checks if name in check.id and not reused_from(check)]


def results(done):
    return {check.id: (check.outcome, check.observations) for check in done.run.checks}


@pytest.mark.parametrize(
    ("name", "generations"),
    [
        ("-nothing]", ["a2"]),
        ("-mistake]", ["a2"]),
        ("test_twice", ["a2"]),
        ("-gelu]", ["a2", "a5"]),
        ("-alike]", ["a2"]),
        ("-by_chip]", ["a2", "a5"]),
        *((name, ["a2", "a3", "a5"]) for name in ("-cann]", "-description]", "-in_a_child]", "-crash]", "own_folder")),
    ],
)
def test_it_runs_again_only_for_another_answer_or_a_doubt(reusing, name, generations):
    assert launched(reusing, name) == generations, reusing.output


def test_the_results_are_those_of_a_run_without_it(reusing, project):
    afresh = Pytest(project, CHECKS, "--no-reuse").finish()
    assert not any(map(reused_from, afresh.run.checks))
    assert results(reusing) == results(afresh)
    for way in ("test_learns[{}-name]", "test_learns[{}-smi]", "test_on_import[{}-name]", "test_on_import[{}-smi]"):
        assert len({reusing.check(way.format(each)).observations["answer"] for each in ("a2", "a3", "a5")}) == 3, way
    assert reusing.check("test_by_a_kept_path[a5]").observations["answer"] == "version=9.1.0"
    assert reusing.check("test_twice[a5]").outcome is Outcome.PASSED


def test_the_record_and_the_pages_name_the_launch(reusing):
    origin = f"{CHECKS}::test_learns[a2-nothing]"
    assert reused_from(reusing.check("[a5-nothing]")) == [origin]
    assert "took the launch of A2" in (reusing.folder / "index.html").read_text()
    pages = [path.read_text() for path in (reusing.folder / "allure-results").glob("*-result.json")]
    assert sum(f"Launch reused from:</b> {origin}" in page for page in pages) == 2


ON_IMPORT = {
    "name": "import torch; NAME = torch.npu.get_device_name(); LEARNT = lambda: NAME",
    "count": "import torch; COUNT = torch.npu.device_count(); LEARNT = lambda: COUNT",
    "listing": "LISTING = os.popen('npu-smi info').read(); LEARNT = lambda: LISTING",
    "path": "import shutil; SMI = shutil.which('npu-smi'); LEARNT = lambda: os.popen(f'{SMI} info').read()",
}


@pytest.mark.parametrize(("way", "options"), [*((way, []) for way in ON_IMPORT), ("path", ["--no-reuse"])])
def test_a_verl_that_learns_its_node_on_import_is_imported_for_each(project, way, options):
    done = Pytest(project, CHECKS, "-k", "from_verl", *options, environment={"PLANTED_ON_IMPORT": ON_IMPORT[way]})
    a2, a3, a5 = (check.observations["answer"] for check in done.finish().run.checks)
    assert a2 != a3 != a5, done.output


def test_repeated_checks_all_run(project):
    done = Pytest(project, CHECKS, "-k", "nothing", "--repeat=2").finish()
    assert launched(done, "nothing") == ["a2", "a3", "a5"] * 2


def test_a_copy_shows_its_own_reads_alone(tmp_path):
    original = simulated_environment(load_profile("a5"), tmp_path / "a5", {})
    node = WatchedNode(tmp_path / "copy")
    copy = original | node.copy(original)
    subprocess.run(["npu-smi", "info"], env=original, check=True, capture_output=True)
    assert node.shows_reads and not node.was_read
    subprocess.run(["npu-smi", "info"], env=copy, check=True, capture_output=True)
    assert node.was_read


def test_verls_report_of_memory_counts_as_a_question_once_any_of_its_files_changes(tmp_path):
    name, other = "verl/utils/profiler/performance.py", "verl/utils/device.py"
    copy_with({other: f"{installed_file(other).read_text()}\n"}, tmp_path)
    for file, is_known in ((installed_file(name), True), (tmp_path / name, False)):
        assert only_reports([(str(file), "_get_current_mem_info"), (str(file), "log_gpu_memory_usage")]) is is_known
    assert not only_reports([(str(installed_file(name)), "_get_current_mem_info"), ("mine.py", "choose_batch_size")])


ONE_GENERATION = {
    "a3": (
        "verl/models/transformers/npu_patch.py",
        "1.0 + self.weight.float(), epsilon=self.eps)",
        "1.0 + self.weight.float(), epsilon=0.1 if '910_93' in torch.npu.get_device_name() else self.eps)",
    ),
    "a5": (
        "mocks/site/npu_formulas/dense.py",
        "    values = self.float()\n    rstd",
        "    values = self.float() + (__import__('torch_npu')._runtime.node().generation == 'a5')\n    rstd",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("generation", ONE_GENERATION)
def test_a_fault_of_one_generation_fails_that_one_alone(tmp_path, monkeypatch, generation):
    (file, old, new), copy = ONE_GENERATION[generation], tmp_path / "copy"
    copy_with({file: installed_file(file).read_text().replace(old, new)}, copy)
    monkeypatch.setenv("PYTHONPATH", str(copy))
    command = [sys.executable, "-m", "pytest", "--node=sim", "-k", "test_one_step", f"--run-dir={tmp_path}/run"]
    done = subprocess.run(command, cwd=copy if file.startswith("mocks") else root(), capture_output=True, text=True)
    outcomes = {check.generation: check.outcome for check in load_run(tmp_path / "run").checks}
    assert outcomes == dict.fromkeys(["a2", "a3", "a5"], Outcome.PASSED) | {generation: Outcome.FAILED}, done.stdout
