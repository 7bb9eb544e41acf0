"""A job is right only if each setting that can change its result runs as given."""

import dataclasses
import re
from dataclasses import replace
from html import unescape
from pathlib import Path

import pytest
from recipe_samples import (
    ACTOR,
    DAPO,
    GSPO,
    LORA,
    MODEL,
    ON_MEGATRON,
    PPO,
    ROLLOUT,
    SOUND,
    VARIABLES,
    best_answer,
    given_job,
    job_of,
    passed_run,
    read_job,
    sound_job,
    static_answer,
)

from ascend_hil.errors import HilError, NotCovered
from ascend_hil.evidence import Measure
from ascend_hil.paths import root
from ascend_hil.ranks.failures import Raised, RankError
from ascend_hil.recipe.answer import answer_from, screen
from ascend_hil.recipe.job import spelt
from ascend_hil.recipe.plan_runner import PlanRunner, Progress, job_for, setup_for, without_trl_as_a_gap
from ascend_hil.recipe.roles import roles_of
from ascend_hil.recipe.shrinking import LEARNING_RATE, ROLLOUT_LORA_RANK
from ascend_hil.recipe.unsupported_options import ESTIMATORS, ROLLOUT_READS
from ascend_hil.record.job import ROLLOUT_CHECK, TRAINING_CHECK
from ascend_hil.record.model import Fault, Outcome
from ascend_hil.record.sources import open_run
from ascend_hil.report.index import index_page
from ascend_hil.report.pack import pack_run
from ascend_hil.rollout.policies import LORA as USUAL_ADAPTER
from ascend_hil.validation import to_json
from suites.algorithm import cases
from tools.sample_runs import saved, with_checks, with_result

FSDP, MEGATRON = f"{ACTOR}.fsdp_config", f"{ACTOR}.megatron"
REFERENCE = [f"{ACTOR}.use_kl_loss=True", "actor_rollout_ref.ref.log_prob_micro_batch_size_per_gpu=1"]
DYNAMIC = [f"{ACTOR}.use_dynamic_bsz=True", f"{MODEL}.use_remove_padding=False"]
CLIP_COV = f"{ACTOR}.policy_loss.loss_mode=clip_cov"


@pytest.mark.parametrize(
    "more",
    [
        [],
        [*LORA, f"{MODEL}.lora_alpha=32"],
        [f"{MODEL}.lora_rank=64", f"{MODEL}.lora.merge=True"],
        [*REFERENCE, f"{ACTOR}.kl_loss_coef=0.01", f"{ACTOR}.clip_ratio_high=0.28", f"{ACTOR}.entropy_coeff=0.001"],
        ["data.train_files=/data/a.parquet", "data.train_batch_size=512", f"{ROLLOUT}.n=8", "trainer.nnodes=4"],
        [
            f"{ACTOR}.optim.lr=5e-7",
            "trainer.project_name=mine",
            f"{VARIABLES}.WANDB_API_KEY=a",
            "trainer.total_epochs=1",
        ],
        [f"{ROLLOUT}.tensor_model_parallel_size=4", f"{VARIABLES}.VLLM_ASCEND_ENABLE_NZ=0", "algorithm.gamma=0.9"],
        [*DYNAMIC, f"{ACTOR}.ppo_max_token_len_per_gpu=1024"],
        [f"{VARIABLES}.HCCL_NPU_SOCKET_PORT_RANGE=auto", f"{VARIABLES}.TOKENIZERS_PARALLELISM=false"],
        ["critic.optim.lr=1", f"{ROLLOUT}.multi_turn.max_user_turns=3", f"{ROLLOUT}.val_kwargs.top_p=0.7"],
        GSPO,
        PPO,
        DAPO,
        [f"{ACTOR}.ppo_epochs=4", f"{ACTOR}.shuffle=True", *REFERENCE, f"{ACTOR}.kl_loss_type=mse", *LORA],
        [
            "algorithm.rollout_correction.rollout_is=token",
            "algorithm.rollout_correction.rollout_is_threshold='0.5_2.0'",
        ],
        ["trainer.v1.trainer_mode=colocate_async", "trainer.v1.sampler.max_off_policy_threshold=2"],
        [f"{ROLLOUT}.multi_turn.enable=True", f"{ROLLOUT}.multi_turn.tool_config_path=/my/tools.yaml"],
        ["algorithm.adv_estimator=remax", "trainer.use_v1=False"],
    ],
    ids=lambda more: more[0] if more else "sound",
)
def test_job_whose_settings_all_run_can_be_right(more):
    answer = best_answer(*SOUND, *more, generation="a3")  # A5 has no kernels for adapters
    assert (answer.verdict, answer.not_checked, answer.exit_status) == ("right", (), 0)


@pytest.mark.parametrize(
    ("job", "gap"),
    [
        ([*SOUND, f"+{FSDP}.mixed_precision.param_dtype=fp16"], "param_dtype=fp16"),
        ([*SOUND, f"+{FSDP}.mixed_precision.reduce_dtype=fp16"], "reduce_dtype=fp16"),
        ([*ON_MEGATRON, f"{MEGATRON}.dtype=float16"], "megatron.dtype=float16: bfloat16 takes"),
        ([*SOUND, f"{ROLLOUT}.dtype=float16"], "rollout.dtype=float16"),
        ([*SOUND, *PPO, "critic.model.path=/models/Qwen3.5-2B"], "the critic, which is another model"),
        ([*SOUND, *LORA, f"{MODEL}.lora_rank=128"], "model.lora_rank=128: 8 takes its place"),
        ([*SOUND, f"{ROLLOUT}.data_parallel_size=2"], "rollout.data_parallel_size=2"),
        ([*SOUND, f"{ROLLOUT}.name=sglang"], "the rollout: it is SGLang"),
        ([*SOUND, f"{ROLLOUT}.checkpoint_engine.backend=nccl"], "the rollout: it does not share"),
        ([*SOUND, f"+{ROLLOUT}.engine_kwargs.vllm.kv_cache_dtype=fp8"], "engine_kwargs.vllm.kv_cache_dtype"),
        ([*SOUND, f"{ACTOR}.optim.optimizer=SGD"], "optimizer=SGD"),
        ([*SOUND, f"{ROLLOUT}.gpu_memory_utilization=80"], "gpu_memory_utilization=80"),
        ([*SOUND, "data.max_response_length=0"], "max_response_length=0"),
        ([*SOUND, f"{ROLLOUT}.max_model_len=16"], "no room to answer"),
        ([*SOUND, *DYNAMIC, f"{ACTOR}.ppo_max_token_len_per_gpu=1000"], "may have 1024 tokens"),
        ([*SOUND, *DYNAMIC, f"{ROLLOUT}.log_prob_max_token_len_per_gpu=1000"], "rollout.log_prob_max_token_len_per"),
        ([*SOUND, f"{MODEL}.external_lib=my.patches"], "model.external_lib: verl's default"),
        ([*SOUND, f"{MODEL}.mtp.enable=True"], "mtp.enable=True"),
        ([*SOUND, "algorithm.adv_estimator=gdpo", "trainer.use_v1=False"], "adv_estimator=gdpo: grpo takes its place"),
        ([*SOUND, CLIP_COV], "loss_mode=clip_cov: vanilla takes its place"),
        ([*SOUND, f"{ACTOR}.loss_agg_mode=seq-mean-token-sum-norm"], "token-sum-norm: token-mean takes its place"),
        ([*ON_MEGATRON, f"{ACTOR}.optim.lr=1e-30"], "optim.lr=1e-30"),
        ([*SOUND, "trainer.v1.trainer_mode=separate_async"], "trainer_mode=separate_async: sync takes its place"),
        ([*SOUND, f"{ROLLOUT}.multi_turn.enable=True", f"{ROLLOUT}.multi_turn.format=gpt-oss"], "format=gpt-oss"),
        ([*SOUND, "+trainer.of_a_fork=True"], "trainer.of_a_fork=True"),
        ([*SOUND, f"+{ACTOR}.of_a_fork=True"], "actor.of_a_fork=True"),
        ([*SOUND, f"{VARIABLES}.HCCL_DETERMINISTIC=true"], "the variable HCCL_DETERMINISTIC"),
        ([*SOUND, f"~{ACTOR}.ppo_epochs"], "actor.ppo_epochs: your config lacks it"),
        (
            [*ON_MEGATRON, *REFERENCE, "actor_rollout_ref.ref.megatron.tensor_model_parallel_size=2"],
            "ref.megatron.tensor",
        ),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_setting_that_does_not_run_as_given_is_a_gap(job, gap):
    answer = best_answer(*job, generation="a3")
    assert (answer.verdict, answer.exit_status) == ("partly_checked", 3)
    assert any(gap in line for line in answer.not_checked), answer.not_checked


@pytest.mark.parametrize(
    ("job", "options", "gap"),
    [
        (SOUND, {"vllm": None}, "the rollout: vLLM or vllm-ascend is not installed"),
        (SOUND, {"vllm": "0.22.0"}, "the rollout: vllm-ascend 0.23.0 is made for"),
        (SOUND, {"devices": 1}, "dp above 1"),
        (SOUND, {"devices": 1}, "rollout.tensor_model_parallel_size=2: 1 takes its place"),
        (SOUND, {"shell": {"VLLM_ASCEND_ENABLE_NZ": "1"}}, "this shell's VLLM_ASCEND_ENABLE_NZ=1"),
        ([*SOUND, *LORA, f"{ROLLOUT}.tensor_model_parallel_size=4"], {"like": "2B"}, "the rollout's adapter"),
    ],
)
def test_what_this_node_cannot_run_is_a_gap(job, options, gap):
    answer = best_answer(*job, **options, generation="a3")
    assert answer.verdict == "partly_checked" and any(gap in line for line in answer.not_checked)


def test_dense_model_under_tp_has_no_gap_about_experts():
    assert best_answer(*ON_MEGATRON, f"{MEGATRON}.tensor_model_parallel_size=2", like="9B").not_checked == ()


def test_adapters_in_the_rollout_are_wrong_on_a5():
    answer = best_answer(*SOUND, *LORA)
    assert answer.verdict == "wrong"
    assert [each.id for each in answer.defects if not each.only_with] == ["vllm-ascend-a5-has-no-lora-kernels"]


def test_only_a_simulated_node_runs_a_rollout_without_its_graphs():
    eager = [read_job(*SOUND, simulated=it).plan.rollout.get(f"{ROLLOUT}.enforce_eager") for it in (True, False)]
    assert eager == [True, False]


def test_options_of_graphs_are_shrunk_only_on_a_simulated_node():
    graphs = f"+{ROLLOUT}.engine_kwargs.vllm.compilation_config.cudagraph"
    job = [*SOUND, f"{graphs}_mode=FULL_DECODE_ONLY", f"{graphs}_capture_sizes=[4,8]"]
    assert [len(best_answer(*job, simulated=it).not_checked) for it in (True, False)] == [0, 2]
    assert "cudagraph_mode" in best_answer(*SOUND, f"{graphs}_mode=DECODE").not_checked[0]


def test_size_of_the_cache_for_pictures_reaches_the_rollout():
    key = f"{ROLLOUT}.engine_kwargs.vllm.mm_processor_cache_gb"
    found = read_job(*SOUND, f"+{key}=0")
    assert f"++{key}=0" in setup_for(found.plan, None).options and not found.reading.uncovered


OLDER_DAPO = [
    each.replace("reward.reward_manager.name", "reward.reward_manager").replace("reward.", "reward_model.", 1)
    for each in DAPO
]


def test_older_reward_keys_run_as_given_where_verl_reads_them():
    unused = ("enable=False", "num_workers=4", "model.path=/judge", "rollout.name=vllm")
    found = read_job(*SOUND, *OLDER_DAPO, *(f"reward_model.{each}" for each in unused), verl="0.8.0")
    small = found.plan.training[0].job
    assert not found.reading.uncovered and small.get("reward_model.reward_manager") == "dapo"
    assert small.get("reward_model.reward_kwargs.max_resp_len") == small.get("data.max_response_length")


@pytest.mark.parametrize("more", [["enable=True"], ["enable=False", "reward_loop_source=importlib"]])
def test_older_keys_of_a_judge_or_of_the_users_code_stay_gaps(more):
    assert read_job(*SOUND, *(f"reward_model.{each}" for each in more), verl="0.8.0").reading.uncovered


@pytest.mark.parametrize(
    ("more", "verdict"),
    [
        (OLDER_DAPO, "wrong"),
        (["custom_reward_function.path=/my/reward.py"], "wrong"),
        (["reward_model.enable=True"], "wrong"),
        (["reward_model.reward_manager=naive", "reward_model.enable=False"], "right"),
    ],
)
def test_older_reward_key_that_main_ppo_ignores_makes_the_job_wrong(more, verdict):
    assert best_answer(*SOUND, *more).verdict == verdict


def test_megatron_bridge_stands_in_for_the_legacy_one_and_cannot_make_the_job_wrong():
    lacks_flash = [each for each in ON_MEGATRON if "use_flash_attn" not in each]
    job = [*lacks_flash, *REFERENCE, f"{MEGATRON}.vanilla_mbridge=True"]
    plan, answer = read_job(*job).plan, best_answer(*job)
    assert static_answer(*lacks_flash).verdict == "wrong" and answer.verdict == "partly_checked"
    assert "actor.megatron.vanilla_mbridge=True: False takes its place" in answer.not_checked
    assert "verl-flash-attention-default-is-lost" in [each.id for each in answer.defects]
    small = plan.training[0]
    assert not any(role.uses_legacy_bridge for role in roles_of(small.job)) and not plan.stands_for_the_job(small)
    assert not plan.catalogue.certain_in(small.job)


def test_answer_says_what_was_shrunk_only_if_a_launch_ran():
    run = passed_run(read_job(*SOUND))
    unjudged = [run.checks[0], *(replace(each, outcome=Outcome.NOT_COVERED) for each in run.checks[1:])]
    assert answer_from(run, root()).shrunk and not answer_from(replace(run, checks=unjudged), root()).shrunk


@pytest.mark.parametrize(("kind", "ends_in"), [("RuntimeError", NotCovered), ("KeyError", RankError)])
def test_critic_that_lacks_only_trl_is_not_the_jobs_fault(kind, ends_in):
    cause = Raised("ValueError", "Unrecognized configuration class")
    raised = Raised(kind, "", cause=cause, origin="verl/utils/model.py:load_valuehead_model")
    with pytest.raises(ends_in), without_trl_as_a_gap():
        raise RankError("the job died", "", raised)


def test_only_the_subjects_failure_counts_against_a_change_that_is_tried():
    def failing(fault):
        def part(runner):
            raise RankError("the job died", "", Raised("OSError", "", fault=fault))

        return part

    runner = PlanRunner(None, None, None, Measure(), Progress())
    assert "the job died" in runner.problem_in(failing(Fault.SUBJECT))
    for fault in (Fault.HARNESS, Fault.ENVIRONMENT):
        with pytest.raises(RankError):
            runner.problem_in(failing(fault))


def test_change_leaves_the_reference_the_options_that_it_takes_from_the_actor():
    job = [*(each for each in ON_MEGATRON if "use_flash_attn" not in each), *REFERENCE]
    changed = job_of(*job, *static_answer(*job).change)
    options = changed.get("actor_rollout_ref.ref.megatron.override_transformer_config")
    assert options["use_flash_attn"] and options["moe_permute_fusion"]


def other_value(default):
    return not default if isinstance(default, bool) else default * 2 or 2


NUMBERS = {key: value for key, value in job_of().defaults.items() if isinstance(value, int | float)}
# The test's own account of what may differ without a gap: sizes, and what is switched off, logged or not trained.
EXCUSED = re.compile(
    r"^(data|critic|distillation|transfer_queue|skip|global_profiler)\.|^reward\.(reward_model|num_)|\.ref\.|profiler"
    r"|\.(multi_turn|val_kwargs|trace|prometheus|qat|mtp|tiled_mlp|disaggregation|filter_groups)\.|_size|max_|_length"
    r"|\.lr$|_steps|\.n$|_bucket|memory|enforce_eager|num_workers|timeout|disable_log|nnodes|n_gpus|_freq|total_epochs"
    r"|over_sample|multi_stage|skip_tok|moe_load|esi_|del_local|\.separate_async\.|val_|use_shm|trust_remote_code|forward_only|use_torch_compile|balance_batch"
)


@pytest.mark.parametrize("key", sorted(key for key in NUMBERS if not EXCUSED.search(key)))
def test_any_other_value_runs_or_keeps_the_job_from_being_right(key):
    value = other_value(NUMBERS[key])
    try:
        found = read_job(*SOUND, f"{key}={spelt(value)}")
    except HilError:  # which is no yes
        return
    configs = [*(small.job for small in found.plan.training), found.plan.rollout]
    ran = any(config and config.get(key) == value for config in configs)
    assert ran or answer_from(passed_run(found), root()).verdict != "right"


@pytest.mark.parametrize("more", [[], [*LORA, f"{MODEL}.lora_alpha=32"], [f"{ROLLOUT}.free_cache_engine=False"]])
def test_the_rollout_that_starts_has_the_planned_config(more):
    plan = read_job(*SOUND, *more).plan
    started = given_job(*setup_for(plan, None).overrides(Path("/scratch")))
    assert {key: started.get(key) for key in ROLLOUT_READS} == {key: plan.rollout.get(key) for key in ROLLOUT_READS}


def test_the_jobs_that_start_have_the_users_numbers_and_one_has_the_users_rate():
    numbers = {f"{ACTOR}.clip_ratio_high": 0.22, f"{ACTOR}.kl_loss_coef": 0.003, f"{MODEL}.lora_rank": 24}
    given = [
        *(f"{key}={value}" for key, value in numbers.items()),
        f"{ACTOR}.optim.lr=2e-6",
        f"{ACTOR}.optim.lr_warmup_steps=9",
    ]
    plan = read_job(*SOUND, *REFERENCE, *given).plan
    started = [given_job(*job_for(small, plan, None).options) for small in plan.training]
    assert [{key: each.get(key) for key in numbers} for each in started] == [numbers] * 2
    schedules = [(each.get(f"{ACTOR}.optim.lr"), each.get(f"{ACTOR}.optim.lr_warmup_steps")) for each in started]
    assert schedules == [(LEARNING_RATE, 1), (2e-6, -1)]
    assert USUAL_ADAPTER.rank == ROLLOUT_LORA_RANK and set(ESTIMATORS) <= set(cases.ESTIMATORS)


def test_answer_says_whose_data_reward_and_tool_ran():
    shrunk = best_answer(*SOUND, f"{ROLLOUT}.multi_turn.enable=True").shrunk
    assert "our data, reward function and tool stood in for yours" in shrunk


def test_critics_rows_are_packed_whatever_its_micro_batch():
    answer = static_answer(*SOUND, *PPO[:2])
    assert [each.id for each in answer.defects if not each.only_with] == ["verl-critic-packed-state-leak"]


@pytest.mark.parametrize(
    ("job", "key", "is_tried"),
    [
        ([*SOUND, f"{FSDP}.dtype=float16"], f"{FSDP}.mixed_precision.param_dtype", False),
        ([*SOUND, f"{ACTOR}.ppo_micro_batch_size_per_gpu=4"], f"{MODEL}.use_remove_padding", True),
        ([*SOUND, f"{ACTOR}.clip_ratio=0.1"], f"{ACTOR}.clip_ratio_low", True),
        ([*SOUND, f"{MODEL}.lora_rank=8"], f"{MODEL}.lora.fully_sharded_loras", True),
        ([*SOUND, f"{MODEL}.lora_rank=8", f"{ROLLOUT}.nnodes=1"], f"{MODEL}.lora.fully_sharded_loras", False),
        (
            [*ON_MEGATRON, f"+{MEGATRON}.override_transformer_config.moe_aux_loss_coeff=0.01"],
            f"{MEGATRON}.override_transformer_config.moe_router_load_balancing_type",
            False,
        ),
    ],
)
def test_a_change_counts_as_tried_only_if_it_runs_as_given(job, key, is_tried):
    change = static_answer(*job, like="35B").change
    assert any(key in each for each in change)
    assert read_job(*job, *change, like="35B").plan.comparison.runs_as_given(key) == is_tried


def test_a_launch_that_meets_a_defect_which_the_job_avoids_cannot_make_it_wrong():
    options = [f"{FSDP}.{name}=True" for name in ("use_orig_params", "use_no_sync_for_gradient_accumulation")]
    job = [*SOUND, f"{ACTOR}.strategy=fsdp", *options]  # its defect needs a single rank
    plans = [read_job(*job, like="2B", torch="2.13.0", devices=devices).plan for devices in (1, 2)]
    assert [plan.stands_for_the_job(plan.training[0]) for plan in plans] == [False, True]


def test_static_answer_is_never_right_and_exits_0():
    answer = static_answer(*SOUND)
    assert (to_json(answer)["verdict"], answer.exit_status, answer.node) == ("partly_checked", 0, None)
    assert "right" not in screen(answer).lower()


@pytest.mark.parametrize("outcome", [each for each in Outcome if each is not Outcome.PASSED])
def test_job_is_not_right_unless_its_training_and_its_rollout_passed(outcome):
    run, changes = passed_run(sound_job()), {"fault": Fault.SUBJECT}
    is_failure = outcome in (Outcome.FAILED, Outcome.CRASHED, Outcome.TIMED_OUT, Outcome.KNOWN_DEFECT)
    verdicts = [answer_from(with_result(run, it, outcome, **changes), root()) for it in (TRAINING_CHECK, ROLLOUT_CHECK)]
    expected = [("wrong", 1)] * 2 if is_failure else [("cannot_check", 1), ("partly_checked", 3)]
    assert [(each.verdict, each.exit_status) for each in verdicts] == expected


def test_job_whose_training_was_never_selected_is_not_right():
    run = passed_run(sound_job())
    deselected = with_checks(run, [check for check in run.checks if not check.id.startswith(TRAINING_CHECK)])
    assert answer_from(deselected, root()).verdict == "cannot_check"


@pytest.mark.parametrize(
    ("more", "headline", "word"),
    [
        ([], "RIGHT", "Yes"),
        ([CLIP_COV, *(f"+trainer.of_a_fork_{n}=True" for n in range(9))], "PARTLY CHECKED", "Not fully checked"),
        ([CLIP_COV, f"{ACTOR}.ppo_micro_batch_size_per_gpu=4"], "WRONG", "No"),
    ],
)
def test_terminal_json_and_page_agree_also_after_the_run_was_packed(more, headline, word, tmp_path):
    run = passed_run(read_job(*SOUND, *more))
    pack_run(run, saved(run, tmp_path), tmp_path / "run.zip", anonymous=True)
    answer, page = answer_from(run, root()), unescape(index_page([open_run(tmp_path / "run.zip")]))
    text = " ".join(screen(answer).split())
    assert text.startswith(f"{headline}: ") and to_json(answer)["verdict"] == headline.lower().replace(" ", "_")
    assert f'id="verdict">{word}<' in page and f'id="grounds">{headline}: ' in page
    assert all(gap in text and gap in page for gap in to_json(answer)["not_checked"])


def test_an_older_record_does_not_say_what_ran_and_so_is_no_yes():
    old = dataclasses.replace(passed_run(sound_job()), job=None, question=None, plan=None)
    assert 'id="verdict">Not fully checked<' in index_page([old])
