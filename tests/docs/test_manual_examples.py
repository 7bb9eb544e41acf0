"""The manual's blocks other than commands: programs are run, files are loaded, and output is made again."""

import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import yaml
from manual import ENGLISH, blocks, commands, examples

from ascend_hil.defects import load_defects
from ascend_hil.evidence import describe_divergence, describe_place
from ascend_hil.integrity import WeightsDiffer, assert_intact, verify
from ascend_hil.paths import root
from ascend_hil.recipe.answer import screen
from ascend_hil.record.describe import describe_breach
from ascend_hil.record.model import Divergence, Measurement, Outcome, Phase, Place
from tools.sample_runs import saved, simulated_run, with_result

# For each block of a page, in order: the test that runs it, or why none does.
BLOCKS = {
    "README.md": ["test_recipe_answers_as_the_readme_shows"],
    "docs/architecture.md": ["test_the_import_order_is_the_enforced_one", "a diagram of processes"],
    "docs/checks.md": 2 * ["test_a_training_failure_reads_as_shown"] + ["test_a_bad_weight_reads_as_shown"],
    "docs/lab.md": [
        "answers/test_node_ready.py::test_the_manuals_answer_is_what_the_summary_prints",
        *2 * ["node/test_doctor_stack.py::test_the_manuals_example_gives_the_verdict_that_it_shows"],
    ],
    "docs/recipe.md": [
        "test_verl_takes_the_setting_that_verifies_syncs",
        "only a job with vLLM prints it",
        "test_the_program_notices_a_changed_weight",
    ],
    "docs/reference.md": ["test_the_program_lists_a_records_failures"],
    "docs/release.md": 3 * ["gate/test_gate_files.py::test_the_manual_names_every_key_and_its_examples_load"],
    "docs/review.md": ["it needs verl's history", "test_the_workflow_gives_the_action_its_own_inputs"],
    "docs/simulation.md": [
        "test_a_program_runs_on_the_simulated_device",
        "node/test_node_docs.py::test_the_example_profile_loads",
        "node/test_node_docs.py::test_the_example_for_another_project_passes_outside_this_one",
    ],
    "docs/writing-checks.md": 2 * ["test_the_example_check_passes"] + 3 * ["test_the_example_defect_loads"],
}


def beside(file):
    """A module of another folder of tests, which is not on the path."""
    return SimpleNamespace(**runpy.run_path(str(root() / "tests" / file)))


@pytest.fixture(scope="module")
def recipes():
    return beside("recipe/recipe_samples.py")


def lacking(shown, said):
    """The lines of an example that the real output lacks. `...` stands for what is left out."""
    return [line for line in shown.splitlines() if not all(part.strip() in said for part in line.split("..."))]


def test_every_block_has_a_test_or_a_reason():
    found = {page: sum(block.language != "sh" for block in blocks(page)) for page in ENGLISH}
    assert {page: count for page, count in found.items() if count} == {page: len(by) for page, by in BLOCKS.items()}
    for test in (each for by in BLOCKS.values() for each in by if " " not in each):
        file, _, name = test.rpartition("::")
        assert f"def {name}(" in (root() / "tests" / file if file else Path(__file__)).read_text()


def test_recipe_answers_as_the_readme_shows(recipes):
    answer = recipes.static_answer(
        *recipes.SOUND, f"{recipes.ACTOR}.ppo_micro_batch_size_per_gpu=4", "trainer.n_gpus_per_node=16"
    )
    assert lacking(*examples("README.md", "text"), screen(answer)) == []


def test_verl_takes_the_overrides_of_the_recipe_guide(recipes):
    overrides = dict(word.split("=") for words in commands("docs/recipe.md") for word in words if "=" in word)
    job = recipes.job_of(*map("=".join, overrides.items()))
    assert {key: str(job.settings[key]) for key in overrides} == overrides != {}


def test_verl_takes_the_setting_that_verifies_syncs(recipes):
    setting = examples("docs/recipe.md", "text")[0].strip()
    recipes.job_of(*recipes.SOUND, setting)  # which raises on a key that verl lacks
    assert (root() / f"{setting.partition('=')[2].replace('.', '/')}.py").is_file()


def test_the_import_order_is_the_enforced_one():
    shown = examples("docs/architecture.md", "")[0].replace(",", " ").split()
    enforced = [package.rpartition(".")[2] for package in beside("architecture/test_import_order.py").ORDER]
    assert shown == [name for name in enforced if name not in ("ascend_hil", "__main__")]


def test_the_workflow_gives_the_action_its_own_inputs():
    [job] = yaml.safe_load(*examples("docs/review.md", "yaml"))["jobs"].values()
    assert set(job["steps"][-1]["with"]) <= set(yaml.safe_load((root() / "action.yml").read_text())["inputs"])


def test_the_program_lists_a_records_failures(tmp_path, monkeypatch, capsys):
    saved(with_result(simulated_run(), "test_step[a5]", Outcome.FAILED), tmp_path / "reports" / "latest")
    monkeypatch.chdir(tmp_path)
    exec(*examples("docs/reference.md", "python"), {})
    assert capsys.readouterr().out == "['suites/fsdp/test_fsdp.py::test_step[a5]']\n"


@pytest.mark.slow
def test_a_program_runs_on_the_simulated_device():
    command, shown = examples("docs/simulation.md", "console")[0].split("\n", 1)
    arguments = shlex.split(command.removeprefix("$ ascend-hil "))
    assert subprocess.check_output([sys.executable, "-m", "ascend_hil", *arguments], text=True, cwd=root()) == shown


def test_a_training_failure_reads_as_shown():
    worst = Place("model.language_model.layers.0.mlp.experts.down_proj", rank=1)
    breach = Measurement("step 2: error in gradients", 0.01, 2e-4, where=describe_place(worst))
    first = Divergence("layer 2 linear attention", Phase.FORWARD, 1, Place(sequence=5, token=66, rank=1))
    shown = examples("docs/checks.md", "text")[:2]
    assert shown == [f"{describe_breach(breach)}\n", f"{describe_divergence(first)}\n"]


def test_a_bad_weight_reads_as_shown():
    sent = torch.ones(512, 512, dtype=torch.bfloat16)
    received = sent.clone()
    received.view(-1).view(torch.uint8)[:4] = torch.tensor([0xAB, 0xDC, 0xEF, 0x88])
    with pytest.raises(WeightsDiffer) as raised:
        assert_intact(verify({"layers.0.weight": sent}, {"layers.0.weight": received}, rank=1, round=1))
    assert lacking(examples("docs/checks.md", "text")[2], str(raised.value)) == []


def test_the_program_notices_a_changed_weight():
    [program] = examples("docs/recipe.md", "python")
    trainer, rollout = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4, dtype=torch.bfloat16)
    given = {"exported_weights": trainer.state_dict(), "model": rollout}
    exec(program, given | {"send": lambda weights: rollout.load_state_dict(dict(weights))})
    with pytest.raises(WeightsDiffer):
        exec(program, given | {"send": lambda weights: rollout.load_state_dict({k: -v for k, v in weights})})


@pytest.mark.slow
def test_the_example_check_passes(tmp_path, monkeypatch):
    """In a copy of the project with no other check, and an empty verl, which the example does not use."""
    for name in ("ascend_hil", "fixtures", "mocks"):
        shutil.copytree(root() / name, tmp_path / name)
    shutil.copytree(
        root() / "reports", tmp_path / "reports", ignore=shutil.ignore_patterns("runs", "latest", "history")
    )
    shutil.copy(root() / "pytest.ini", tmp_path)
    files = {text.split()[1].rstrip(":"): text for text in examples("docs/writing-checks.md", "python")}
    files |= dict.fromkeys(["suites/__init__.py", "suites/runtime/__init__.py", "subject/verl/__init__.py"], "")
    files["suites/known_defects.toml"] = examples("docs/writing-checks.md", "toml")[0]
    files["conftest.py"] = 'pytest_plugins = ["ascend_hil.plugin.hooks", "fixtures.lab"]\n'
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(root() / "tests" / "harness")
    planted = beside("harness/planted_project.py")
    done = planted.Pytest(tmp_path, "--node=a5", environment={"PYTHONPATH": ""}).finish()
    assert [check.outcome for check in done.run.checks] == [Outcome.PASSED], done.output


def test_the_example_defect_loads(tmp_path):
    entry, fix, triggers = examples("docs/writing-checks.md", "toml")
    (tmp_path / "known_defects.toml").write_text(entry + triggers + fix)
    [defect] = load_defects(tmp_path)
    assert defect.measurements and defect.triggers and defect.fix
