"""What verl's trainer needs of a config, and checks only in the first step. Shrinking would hide each of these."""

from collections.abc import Iterator

from ascend_hil.errors import HilError
from ascend_hil.models.info import ModelInfo
from ascend_hil.recipe.job import JobConfig
from ascend_hil.recipe.layout import axes_of
from ascend_hil.recipe.roles import ACTOR, REWARD_OPTIONS, ROLLOUT, Role, has_role, policy_of, roles_of, trained_roles

_LEAST_RATE = 1e-8
_NEED_SQUARES = ("optimal_token_baseline", "tir_optimal_token_baseline")


def require_trainable(job: JobConfig, shape: ModelInfo) -> None:
    for role in trained_roles(job):
        _require_a_schedule(role)
    if job.trainer != "ppo":
        return
    for role in roles_of(job):
        _require_whole_batches(role, axes_of(role, shape)["dp"])
    _require_a_short_buffer(job)
    estimator, samples = job.get("algorithm.adv_estimator"), policy_of(job).size("rollout.n")
    if estimator == "gae" and not has_role(job, "critic"):
        raise _stops("gae needs a critic's values", "Leave out critic.enable, or use an estimator such as grpo.")
    if estimator in _NEED_SQUARES and not job.get(f"{ACTOR}.calculate_sum_pi_squared"):
        raise _stops(f"{estimator} needs more from the actor", f"Set {ACTOR}.calculate_sum_pi_squared=True.")
    if estimator == "grpo_passk" and samples < 2:
        raise _stops("grpo_passk needs two responses to each prompt", f"Raise {ROLLOUT}.n.")


def doubts(job: JobConfig, shape: ModelInfo) -> Iterator[tuple[str, str]]:
    """Gaps: whether these stop the job depends on its data, or on code that no check runs."""
    steps = job.get("trainer.total_training_steps")
    for role in trained_roles(job):
        if isinstance(rate := role.get("optim.lr"), int | float) and rate < _LEAST_RATE:
            yield f"optim.lr={rate}", "such a step may be lost even in fp32"
        if isinstance(steps, int) and (warm_up := role.number("optim.lr_warmup_steps")) > steps:
            yield f"optim.lr_warmup_steps={warm_up:.0f}", "the job ends before it reaches the rate that was checked"
    if isinstance(steps, int) and steps < max(1, policy_of(job).number("trainer.critic_warmup")):
        yield f"trainer.total_training_steps={steps}", "the job may end before the policy's first update"
    prompt, model = job.get("data.max_prompt_length"), job.get(f"{ROLLOUT}.max_model_len")
    if isinstance(prompt, int) and isinstance(model, int) and model <= prompt:
        yield f"rollout.max_model_len={model}", f"a prompt may have {prompt} tokens, which leaves no room to answer"
    longest = longest_sequence(job)
    budgets = {key: tokens for role in roles_of(job) for key, tokens in _token_budgets(role, shape)}
    for key, tokens in budgets.items():
        if longest > tokens:
            name = f"{key.removeprefix('actor_rollout_ref.')}={job.get(key)}"
            yield name, f"a sequence may have {longest} tokens, and verl stops at one with more than {tokens}"


def _require_a_short_buffer(job: JobConfig) -> None:
    is_dapo = job.get("reward_model.reward_manager", job.get("reward.reward_manager.name")) == "dapo"
    for at in (each for each in REWARD_OPTIONS if is_dapo and job.get(f"{each}.overlong_buffer_cfg.enable")):
        buffer, most = (job.get(f"{at}.{name}") for name in ("overlong_buffer_cfg.len", "max_resp_len"))
        if isinstance(buffer, int) and isinstance(most, int) and buffer > most:
            raise _stops("DAPO's overlong buffer is longer than a response", f"Lower {at}.overlong_buffer_cfg.len.")


def _require_a_schedule(role: Role) -> None:
    steps = role.get("optim.lr_decay_steps") or role.get("trainer.total_training_steps")
    if role.backend == "megatron" and isinstance(steps, int) and 0 < steps <= role.number("optim.lr_warmup_steps"):
        raise _stops(
            "Megatron needs a warm-up shorter than its schedule", f"Lower {role.key('optim.lr_warmup_steps')}."
        )


def _require_whole_batches(role: Role, ranks: int) -> None:
    """`ranks` are data-parallel. The V1 trainer pads a batch to whole mini-batches, and other entries may too."""
    job, samples, learner = role.job, role.size("rollout.n"), policy_of(role.job) if role.name == "ref" else role
    mini_key, mini = learner.key("own.ppo_mini_batch_size"), learner.size("own.ppo_mini_batch_size")
    prompts = 0 if job.entry else role.size("data.train_batch_size")
    if mini * samples % ranks:
        cause = f"{ranks} data-parallel ranks cannot share a mini-batch of {mini * samples} responses"
        raise _stops(cause, f"Change {mini_key}.")
    if prompts % mini and job.get("trainer.use_v1") is False:
        raise _stops(f"{prompts} prompts are no whole mini-batches of {mini}", f"Change {mini_key}.")
    whole = 0 if prompts % mini or job.get("trainer.v1.trainer_mode", "sync") != "sync" else prompts
    sizes = {"actor": {"batch": mini, "old_log_probs": whole}, "ref": {"batch": whole}, "critic": {}}[role.name]
    for passes, size in sizes.items():
        rows = size * samples // ranks
        if not role.get(f"{passes}.dynamic") and rows % (micro := role.size(f"{passes}.micro")):
            cause = f"a rank's {rows} responses are no whole micro-batches of {micro}"
            raise _stops(cause, f"Change {role.key(f'{passes}.micro')}.")


def _stops(cause: str, remedy: str) -> HilError:
    return HilError(f"verl would stop in the first step: {cause}", remedy)


def longest_sequence(job: JobConfig) -> int:
    names = ("max_length",) if job.trainer == "sft" else ("max_prompt_length", "max_response_length")
    return sum(length for name in names if isinstance(length := job.get(f"data.{name}"), int))


def _token_budgets(role: Role, shape: ModelInfo) -> Iterator[tuple[str, int]]:
    """Ranks that share a sequence add up their budgets."""
    axes = axes_of(role, shape)
    for passes in ("batch", "old_log_probs"):
        if role.get(f"{passes}.dynamic") and isinstance(tokens := role.get(f"{passes}.tokens"), int):
            yield role.key(f"{passes}.tokens"), tokens * axes.get("ulysses", 1) * axes.get("cp", 1)
