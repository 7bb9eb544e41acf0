"""What verl's trainer needs of a config, and checks only in the first step. Shrinking would hide each of these."""

from collections.abc import Iterator

from ascend_hil.errors import HilError
from ascend_hil.recipe.job import Job
from ascend_hil.recipe.layout import axes_of
from ascend_hil.recipe.roles import ACTOR, ROLLOUT, Role, policy_of, roles_of
from ascend_hil.recipe.shapes import Shape

_LEAST_RATE = 1e-8
_NEED_SQUARES = ("optimal_token_baseline", "tir_optimal_token_baseline")


def require_trainable(job: Job) -> None:
    if job.trainer != "ppo":
        return
    estimator, samples = job.get("algorithm.adv_estimator"), policy_of(job).size("rollout.n")
    if estimator == "gae" and all(role.name != "critic" for role in roles_of(job)):
        raise _stops("gae needs a critic's values", "Leave out critic.enable, or use an estimator such as grpo.")
    if estimator in _NEED_SQUARES and not job.get(f"{ACTOR}.calculate_sum_pi_squared"):
        raise _stops(f"{estimator} needs more from the actor", f"Set {ACTOR}.calculate_sum_pi_squared=True.")
    if estimator == "grpo_passk" and samples < 2:
        raise _stops("grpo_passk needs two responses to each prompt", f"Raise {ROLLOUT}.n.")


def doubts(job: Job, shape: Shape) -> Iterator[tuple[str, str]]:
    """Gaps: whether these stop the job depends on its data, or on code that no check runs."""
    policy = policy_of(job)
    if policy.backend == "megatron" and isinstance(rate := policy.get("optim.lr"), int | float) and rate < _LEAST_RATE:
        yield f"optim.lr={rate}", "such a step may be lost even in fp32, and Megatron shows its weights only in bf16"
    prompt, model = job.get("data.max_prompt_length"), job.get(f"{ROLLOUT}.max_model_len")
    if isinstance(prompt, int) and isinstance(model, int) and model <= prompt:
        yield f"rollout.max_model_len={model}", f"a prompt may have {prompt} tokens, which leaves no room to answer"
    longest = _longest_sequence(job)
    budgets = {key: tokens for role in roles_of(job) for key, tokens in _token_budgets(role, shape)}
    for key, tokens in budgets.items():
        if longest > tokens:
            name = f"{key.removeprefix('actor_rollout_ref.')}={job.get(key)}"
            yield name, f"a sequence may have {longest} tokens, and verl stops at one with more than {tokens}"


def _stops(cause: str, remedy: str) -> HilError:
    return HilError(f"verl would stop in the first step: {cause}", remedy)


def _longest_sequence(job: Job) -> int:
    names = ("max_length",) if job.trainer == "sft" else ("max_prompt_length", "max_response_length")
    return sum(length for name in names if isinstance(length := job.get(f"data.{name}"), int))


def _token_budgets(role: Role, shape: Shape) -> Iterator[tuple[str, int]]:
    """Ranks that share a sequence add up their budgets."""
    axes = axes_of(role, shape)
    for passes in ("batch", "old_log_probs"):
        if role.get(f"{passes}.dynamic") and isinstance(tokens := role.get(f"{passes}.tokens"), int):
            yield role.key(f"{passes}.tokens"), tokens * axes.get("ulysses", 1) * axes.get("cp", 1)
