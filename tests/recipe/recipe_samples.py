"""Jobs and stacks for the tests of `ascend-hil recipe`."""

import dataclasses
import functools

from ascend_hil.defects import load_defects
from ascend_hil.models.published import published
from ascend_hil.paths import root
from ascend_hil.recipe.answer import answer_from, certain_defects, record_without_a_run
from ascend_hil.recipe.composing import job_from
from ascend_hil.recipe.defect_matches import Catalogue
from ascend_hil.recipe.paste import Paste, read_paste
from ascend_hil.recipe.reading import JobRequest, read
from ascend_hil.recipe.users_model import ModelReader
from ascend_hil.recipe.values import without_secrets
from ascend_hil.record.job import ADVICE_CHECK, DEFECTS_CHECK
from ascend_hil.record.model import RECIPE, Check, Fault, Outcome, Subject
from ascend_hil.subjects.packages import locate
from tools.sample_runs import node, simulated_run, with_checks

CONFIGS = locate("verl", []) / "trainer" / "config"
DEFECTS = load_defects(root() / "suites")
READER = ModelReader(locate("transformers", []))
ACTOR, MODEL, ROLLOUT = (f"actor_rollout_ref.{part}" for part in ("actor", "model", "rollout"))
VARIABLES = "+ray_kwargs.ray_init.runtime_env.env_vars"
CURRENT = {
    "verl": "0.9.1",
    "transformers": "5.10.4",
    "megatron-core": "0.18.0",
    "megatron-bridge": "0.5.1",
    "vllm": "0.23.0",
    "vllm-ascend": "0.23.0",
}

# A GRPO job on eight devices that meets no defect.
SOUND = [
    "algorithm.adv_estimator=grpo",
    f"{ACTOR}.strategy=fsdp2",
    f"{ACTOR}.ppo_micro_batch_size_per_gpu=1",
    f"{ROLLOUT}.log_prob_micro_batch_size_per_gpu=1",
    f"{ROLLOUT}.name=vllm",
]
ON_MEGATRON = [
    "model_engine=megatron",
    *(each for each in SOUND if "strategy" not in each),
    f"{MODEL}.use_remove_padding=False",
    f"{ACTOR}.megatron.vanilla_mbridge=False",
    f"+{ACTOR}.megatron.override_transformer_config.use_flash_attn=True",
    f"+{ACTOR}.megatron.override_transformer_config.moe_permute_fusion=True",
]
LORA = [f"{MODEL}.lora_rank=8", f"++{MODEL}.lora.fully_sharded_loras=True", f"{ROLLOUT}.load_format=safetensors"]
GSPO = [
    *(f"{ACTOR}.{each}" for each in ("policy_loss.loss_mode=gspo", "loss_agg_mode=seq-mean-token-mean")),
    *(f"{ACTOR}.clip_ratio_low=3e-4", f"{ACTOR}.clip_ratio_high=4e-4", f"{ROLLOUT}.top_p=0.7", f"{ROLLOUT}.n=8"),
]
PPO = [
    *("algorithm.adv_estimator=gae", "critic.ppo_micro_batch_size_per_gpu=1", "critic.model.use_remove_padding=False"),
    *("critic.optim.lr=2e-5", "trainer.critic_warmup=10", "critic.cliprange_value=0.2", "algorithm.lam=0.95"),
]
_OVERLONG = "+reward.reward_kwargs.overlong_buffer_cfg"
DAPO = [
    *("reward.reward_manager.name=dapo", f"{_OVERLONG}.enable=True", f"{_OVERLONG}.len=128", f"{_OVERLONG}.log=False"),
    *(f"{_OVERLONG}.penalty_factor=1.0", "+reward.reward_kwargs.max_resp_len=512", f"{ROLLOUT}.n=16"),
    *("algorithm.filter_groups.enable=True", "algorithm.filter_groups.metric=acc", f"{ACTOR}.clip_ratio_high=0.28"),
]


def given_job(*overrides, text=None):
    """With its secrets."""
    return job_from(CONFIGS, Paste() if text is None else read_paste(text), overrides)


def job_of(*overrides, text=None):
    return without_secrets(given_job(*overrides, text=text), {})


def catalogue(like="27B", defects=DEFECTS, generation="a5", **versions):
    subjects = [Subject(name, version, "/site") for name, version in (CURRENT | versions).items() if version]
    return Catalogue(defects, subjects, published(like), generation)


def request_of(*overrides, text=None, like="27B", shell=(), **versions):
    given = given_job(*overrides, text=text)
    job, (shape, critic) = without_secrets(given, {}), READER.of_job(given, like and published(like))
    return JobRequest(job, dataclasses.replace(catalogue(**versions), shape=shape, critic=critic), shell=dict(shell))


def read_job(*overrides, devices=4, simulated=True, **options):
    return read(request_of(*overrides, **options), devices, simulated)


def static_answer(*overrides, **options):
    return answer_from(record_without_a_run(read_job(*overrides, **options)), None)


def passed_run(found):
    """The record of a job, had every launch of its plan passed. Nothing here was run."""
    ids = [check_id for each in found.question.requirements for check_id in each.judged_by]
    ids.append(found.plan.check_id(ADVICE_CHECK))
    generation = found.plan.catalogue.generation
    checks = [
        Check(each, each, "", generation, RECIPE, "standard", outcome=Outcome.PASSED, started=1.0) for each in ids
    ]
    if message := certain_defects(found.reading):
        assert ids[0].startswith(DEFECTS_CHECK)
        checks[0] = dataclasses.replace(checks[0], outcome=Outcome.FAILED, fault=Fault.SUBJECT, message=message)
    run = with_checks(simulated_run(), checks)
    return dataclasses.replace(
        run, nodes=(node(generation, simulated=True),), question=found.question, job=found.reading
    )


def best_answer(*overrides, **options):
    """The best that a run of this job could say."""
    return answer_from(passed_run(read_job(*overrides, **options)), root())


@functools.cache
def sound_job():
    return read_job(*SOUND)
