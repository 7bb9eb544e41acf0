"""The manual's blocks other than commands: programs are run, files are loaded, and output is made again."""

import re
import runpy
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import yaml
from folders import write
from manual import ENGLISH, blocks, commands, examples
from new_python import python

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
    "docs/developing.md": [
        "test_the_import_order_is_the_enforced_one",
        "test_the_path_of_a_check_is_at_most_ten_files",
        *2 * ["test_the_example_check_passes"],
        "test_the_example_defect_loads",
        "test_the_example_family_gets_cases_and_a_name",
        "test_the_example_generation_runs_the_example_check",
    ],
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
    shown = examples("docs/developing.md", "")[0].replace(",", " ").split()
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
    assert python("-m", "ascend_hil", *arguments).stdout == shown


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


def test_the_path_of_a_check_is_at_most_ten_files():
    check, *library = re.findall(r"[\w/]+\.py", examples("docs/developing.md", "")[1])
    assert (root() / check).is_file() and len(library) < 10
    assert [name for name in library if not (root() / "ascend_hil" / "training" / name).is_file()] == []


@pytest.fixture
def project(tmp_path):
    """A copy with the example check and no other, and an empty verl, which the example does not use."""
    for name in ("ascend_hil", "fixtures", "mocks", "reports"):
        shutil.copytree(root() / name, tmp_path / name, ignore=shutil.ignore_patterns("runs", "latest", "history"))
    files = {text.split()[1].rstrip(":"): text for text in examples("docs/developing.md", "python")}
    files |= dict.fromkeys(["suites/__init__.py", "suites/runtime/__init__.py", "subject/verl/__init__.py"], "")
    files |= {name: (root() / name).read_text() for name in ("pytest.ini", "suites/recipe.toml")}
    files["suites/known_defects.toml"] = examples("docs/developing.md", "toml")[0]
    files["conftest.py"] = 'pytest_plugins = ["ascend_hil.plugin.hooks", "fixtures.lab"]\n'
    return write(tmp_path, files)


def apply_diff(diff, project):
    """Each file gets its added lines after the one line of context, or else at its end."""
    for part in diff.split("--- ")[1:]:
        name, *lines = part.splitlines(keepends=True)
        file = project / name.strip()
        text = file.read_text() if file.exists() else ""
        added = "".join(line[1:] for line in lines if line.startswith("+"))
        if lines[0].startswith(" "):
            context = f"\n{lines[0][1:]}"
            assert text.count(context) == 1, name
            file.write_text(text.replace(context, context + added))
        else:
            file.write_text(text + added)


def outcomes_in(project, monkeypatch, *arguments):
    monkeypatch.syspath_prepend(root() / "tests" / "harness")
    done = beside("harness/planted_project.py").Pytest(project, *arguments, environment={"PYTHONPATH": ""}).finish()
    assert done.status == 0, done.output
    return [(check.generation, check.outcome) for check in done.run.checks]


@pytest.mark.slow
def test_the_example_check_passes(project, monkeypatch):
    assert outcomes_in(project, monkeypatch, "--node=a5") == [("a5", Outcome.PASSED)]


def test_the_example_defect_loads(tmp_path):
    (tmp_path / "known_defects.toml").write_text(*examples("docs/developing.md", "toml"))
    [defect] = load_defects(tmp_path)
    assert defect.measurements and defect.triggers and defect.fix


@pytest.mark.slow
def test_the_example_family_gets_cases_and_a_name(project):
    apply_diff(examples("docs/developing.md", "diff")[0], project)
    shutil.copytree(root() / "suites" / "models", project / "suites" / "models")
    program = """
from ascend_hil.models import toy_maker
from ascend_hil.models.published import published
from ascend_hil.models.shrinking import Scale
from suites.models.cases import MODELS
info = published("olmo-2-7b")
print(info in MODELS, "model.layers.0.mlp.up_proj.weight" in toy_maker.make(info.name, info.config, Scale()).shapes)
"""
    assert python("-c", program, cwd=project).stdout == "True True\n"


@pytest.mark.slow
def test_the_example_generation_runs_the_example_check(project, monkeypatch):
    apply_diff(examples("docs/developing.md", "diff")[1], project)
    assert outcomes_in(project, monkeypatch, "--node=sim", "-m", "a6") == [("a6", Outcome.PASSED)]
