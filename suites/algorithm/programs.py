"""The one rank program of the area."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ascend_hil.checks import Rank
from ascend_hil.lab.batches import BatchResult, attempt_from
from suites.algorithm import verl_inputs, verl_losses, verl_rewards, verl_trainer
from suites.algorithm.cases import AlgorithmCase


def answer(rank: Rank, start: int, questions: Sequence[tuple[str, AlgorithmCase, tuple[Any, ...]]]) -> BatchResult:
    """An exception is the answer to its own question, and spoils no other."""
    functions: dict[str, Callable[..., Any]] = {
        "advantages": verl_trainer.advantages,
        "penalised rewards": verl_trainer.penalised_rewards,
        "correction": verl_trainer.corrected,
        "batch metrics": verl_trainer.batch_metrics,
        "timings": verl_trainer.timings,
        "gap without tokens": verl_trainer.gap_without_tokens,
        "described reward": lambda case, response: verl_rewards.rewarded(case, "describe", response),
        "counted reward": lambda case, response: verl_rewards.rewarded(case, "count", response),
        "expert load": verl_trainer.expert_load,
        "policy loss": verl_losses.policy,
        "value loss": verl_losses.value,
        "distillation loss": verl_losses.distillation,
        "prompt batches": lambda case: verl_inputs.prompt_batches(case, rank.folder),
        "resumed response": verl_inputs.resumed_response,
        "tool calls": verl_inputs.tool_calls,
        "typed tool call": lambda case, given: verl_inputs.tool_calls(case, *given),
        "stored response": verl_inputs.stored_response,
    }
    cases = [partial(functions[name], case, *arguments) for name, case, arguments in questions]
    return attempt_from(rank, start, dict(enumerate(cases)))
