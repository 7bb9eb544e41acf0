"""A command that starts an entry point of the user's own."""

import pytest
from recipe_samples import ACTOR, SOUND, job_of, read_job, request_of

from ascend_hil.errors import HilError
from suites.recipe.jobs import job_for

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
    (tmp_path / "recipe/mine/config").mkdir(parents=True)
    (tmp_path / "recipe/mine/main_mine.py").write_text(MAIN)
    (tmp_path / "recipe/mine/config/mine.yaml").write_text(CONFIG)
    monkeypatch.chdir(tmp_path)


def command(*more, module="recipe.mine.main_mine"):
    return f"ray job submit --no-wait -- python3 -m {module} {' '.join([*SOUND, *more])}"


def test_its_own_file_comes_before_the_overrides_and_it_is_what_starts(tmp_path):
    text = command("algorithm.filter_groups.metric=acc")
    plan = read_job(text=text).plan
    keys = ("reward.reward_manager.name", "algorithm.filter_groups.enable", "algorithm.filter_groups.metric")
    assert [plan.training[0].job.get(key) for key in (*keys, "trainer.use_v1")] == ["dapo", True, "acc", False]
    started = job_for(plan.training[0], plan)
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
