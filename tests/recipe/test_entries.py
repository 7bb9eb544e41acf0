"""A command that starts an entry point of the user's own."""

import functools

import pytest
from folders import write
from omegaconf import OmegaConf
from recipe_samples import ACTOR, SOUND, given_job, job_of, read_job, request_of

from ascend_hil.errors import HilError
from ascend_hil.recipe.plan_runner import job_for

MAIN = """
raise SystemExit("reading a recipe never runs its code")

@hydra.main(config_path="config", config_name="mine", version_base=None)
def main(config): ...
"""
CONFIG = """
hydra: {searchpath: [file://verl/trainer/config]}
defaults: [ppo_trainer, _self_]
reward: {reward_manager: {name: dapo}}
algorithm: {filter_groups: {_target_: verl.trainer.config.FilterGroupsConfig, enable: True}}
"""


@pytest.fixture(autouse=True)
def package(tmp_path, monkeypatch):
    write(tmp_path / "recipe/mine", {"main_mine.py": MAIN, "config/mine.yaml": CONFIG})
    monkeypatch.chdir(tmp_path)


def command(*more, module="recipe.mine.main_mine"):
    return f"ray job submit --no-wait -- python3 -m {module} {' '.join([*SOUND, *more])}"


def test_its_own_file_comes_before_the_overrides_and_it_is_what_starts(tmp_path):
    text = command("algorithm.filter_groups.metric=acc")
    plan = read_job(text=text).plan
    keys = ("reward.reward_manager.name", "algorithm.filter_groups.enable", "algorithm.filter_groups.metric")
    assert [plan.training[0].job.get(key) for key in (*keys, "trainer.use_v1")] == ["dapo", True, "acc", False]
    started = job_for(plan.training[0], plan, None)
    assert (started.entry, started.entry_root) == ("recipe.mine.main_mine", tmp_path.resolve())
    assert not list(plan.gaps()) and "--entry=recipe.mine.main_mine" in request_of(text=text).arguments()


def test_with_an_option_left_out_its_failure_is_not_the_jobs():
    plans = [read_job(text=command(*more)).plan for more in ([], [f"{ACTOR}.optim.optimizer=SGD"])]
    assert [plan.stands_for_the_job(plan.training[0]) for plan in plans] == [True, False]


@pytest.mark.parametrize(
    ("module", "words"),
    [("recipe.other.main_other", "is not installed here"), ("verl.trainer.main_eval", "has a config of its own")],
)
def test_one_that_cannot_run_is_refused(module, words):
    with pytest.raises(HilError, match=words):
        job_of(text=command(module=module))


@pytest.mark.parametrize("source", ["def main(): ...", "def (", MAIN.replace('"mine"', '"absent"')])
def test_one_without_a_config_is_refused(source, tmp_path):
    (tmp_path / "recipe/mine/main_mine.py").write_text(source)
    with pytest.raises(HilError, match="no `main` whose Hydra config"):
        job_of(text=command())


@functools.cache
def printed():
    return OmegaConf.to_yaml(given_job(*SOUND).config)


def below(line):
    """As `bash -x SCRIPT --cfg job` prints it."""
    return f"+ {line} {' '.join(SOUND)} --cfg job\n{printed()}"


@pytest.mark.parametrize(
    ("program", "entry"),
    [
        ("recipe/mine/main_mine.py", "recipe.mine.main_mine"),
        ("./recipe/mine/train.py", "recipe.mine.train"),
        ("-m recipe.mine.train", "recipe.mine.train"),
        ("/src/verl/trainer/main_ppo.py", ""),
    ],
)
def test_any_program_above_a_printed_config_is_what_starts(program, entry, tmp_path):
    (tmp_path / "recipe/mine/train.py").write_text(MAIN)
    assert job_of(text=below(f"python3 {program}")).entry == entry


def test_file_that_only_has_the_name_of_verls_is_not_taken_for_it():
    with pytest.raises(HilError, match=r"starts mine\.main_ppo, which"):
        job_of(text=f"python3 mine/main_ppo.py {' '.join(SOUND)}")


def test_config_files_that_only_hydra_can_find_are_refused(tmp_path):
    with pytest.raises(HilError, match="only Hydra can tell"):
        job_of(text=command("--config-name=ppo_trainer"))
    (tmp_path / "recipe/mine/config/ppo_trainer.yaml").touch()
    with pytest.raises(HilError, match="only Hydra can tell"):
        job_of(text=command())


VERL = "python3 -m verl.trainer.main_ppo"


@pytest.mark.parametrize(
    ("start", "is_a_gap"),
    [
        ("ray job submit --runtime-env=env.yaml --", True),
        ("ray job submit --runtime-env-json='{\n  \"env_vars\": {}\n}' --", True),
        ('FLAGS=(--runtime-env=env.yaml)\nray job submit "${FLAGS[@]}" --', True),
        ("# --runtime-env=env.yaml\nray job submit --", False),
    ],
)
def test_runtime_env_of_ray_is_a_gap_wherever_it_stands(start, is_a_gap):
    for text in (f"{start} {VERL} {' '.join(SOUND)}", below(f"{start} {VERL}").removeprefix("+ ")):
        assert bool(list(read_job(text=text).plan.gaps())) == is_a_gap
