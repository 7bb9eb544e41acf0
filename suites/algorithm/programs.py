"""The rank program that calls verl, with the calls on prompts, tool calls and rewards. verl_batches.py has the rest."""

import asyncio
import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import AsyncMock, patch

import numpy as np
import torch
from verl import DataProto
from verl.experimental.agent_loop import agent_loop, tool_parser
from verl.tools.schemas import OpenAIFunctionToolSchema
from verl.trainer.ppo.ray_trainer import RayPPOTrainer
from verl.trainer.ppo.reward import load_reward_manager

from ascend_hil.checks import Rank
from ascend_hil.lab.batches import BatchResult, attempt_from
from ascend_hil.models.tiny import DENSE, tokenizer_for
from ascend_hil.training.setups import MODEL
from suites.algorithm import verl_batches
from suites.algorithm.cases import AlgorithmCase
from suites.algorithm.verl_batches import config_with

_RESPONSE_WIDTH = 8


def answer(rank: Rank, start: int, questions: Sequence[tuple[str, AlgorithmCase, tuple[Any, ...]]]) -> BatchResult:
    """An exception is the answer to its own question, and spoils no other."""
    functions: dict[str, Callable[..., Any]] = {
        "advantages": verl_batches.advantages,
        "penalised rewards": verl_batches.penalised_rewards,
        "correction": verl_batches.corrected,
        "batch metrics": verl_batches.batch_metrics,
        "timings": verl_batches.timings,
        "gap without tokens": verl_batches.gap_without_tokens,
        "described reward": lambda case, response: _reward(case, "describe", response),
        "counted reward": lambda case, response: _reward(case, "count", response),
        "expert load": verl_batches.expert_load,
        "policy loss": verl_batches.policy_loss,
        "value loss": verl_batches.value_loss,
        "distillation loss": verl_batches.distillation_loss,
        "prompt batches": lambda case: _prompt_batches(case, rank.folder),
        "resumed response": _resumed_response,
        "tool calls": _tool_calls,
        "typed tool call": lambda case, given: _tool_calls(case, *given),
        "stored response": _stored_response,
    }
    cases = [partial(functions[name], case, *arguments) for name, case, arguments in questions]
    return attempt_from(rank, start, dict(enumerate(cases)))


class Prompts(torch.utils.data.Dataset):
    """A data set of the user's own, which renders its prompts with the tokenizer that verl gives it."""

    def __init__(self, tokenizer: Any, processor: Any, **_: Any) -> None:
        self._renderer = processor or tokenizer

    def __len__(self) -> int:
        return 14

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {"text": self._renderer.apply_chat_template([{"role": "user", "content": str(index)}], tokenize=False)}


def describe(solution_str: str, ground_truth: str, extra_info: dict[str, Any], bonus: float = 0, **_: Any) -> Any:
    return {"score": len(solution_str) + bonus, "given": f"{solution_str} {ground_truth} {extra_info['index']}"}


async def count(solution_str: str, bonus: float = 0, **_: Any) -> float:
    """verl also takes a reward function that is asynchronous and returns a number."""
    return len(solution_str) + bonus


def _prompt_batches(case: AlgorithmCase, scratch: Path) -> list[list[str]]:
    """verl's entry point runs up to where it would start workers."""
    from verl.trainer.main_ppo_v0 import TaskRunner  # not in every release

    folder = DENSE.folder(scratch)
    places = {f"{MODEL}.path": folder, f"{MODEL}.tokenizer_path": tokenizer_for(folder, scratch)}
    data = {
        "data.custom_cls": {"path": f"pkg://{__name__}", "name": Prompts.__name__},
        "data.dataloader_num_workers": 0,
    }
    config = config_with(case.options | data | {key: str(place) for key, place in places.items()})
    with patch.object(RayPPOTrainer, "init_workers"), patch.object(RayPPOTrainer, "fit", autospec=True) as fit:
        TaskRunner.__ray_actor_class__().run(config)
    return [list(batch["text"]) for batch in fit.call_args.args[0].train_dataloader]


def _resumed_response(case: AlgorithmCase) -> list[int]:
    """The server counts upwards. A weight update interrupts it once, and it ends only at its limit."""
    from verl.workers.rollout.llm_server import FullyAsyncLLMServerClient  # not in every release
    from verl.workers.rollout.replica import TokenOutput

    config = config_with(case.options)
    client = FullyAsyncLLMServerClient(config)

    async def generate(prompt_ids: list[int], sampling_params: dict[str, int], **_: Any) -> TokenOutput:
        first = len(prompt_ids) == 1
        count = 3 if first else sampling_params.get("max_tokens", config.actor_rollout_ref.rollout.response_length)
        tokens = list(range(len(prompt_ids), len(prompt_ids) + count))
        return TokenOutput(token_ids=tokens, stop_reason="aborted" if first else "completed")

    server = SimpleNamespace(generate=SimpleNamespace(remote=generate))
    client._acquire_server, client._release_server = AsyncMock(return_value=("server", server)), lambda *_, **__: None
    return asyncio.run(client.generate("request", prompt_ids=[0], sampling_params={})).token_ids


def _tool_calls(_: AlgorithmCase, text: str, kind: str = "string") -> list[tuple[str, dict[str, Any]]]:
    """`kind` is the type that the tool declares for its parameter."""
    parameters = {"type": "object", "properties": {"left": {"type": kind}}, "required": ["left"]}
    tool = OpenAIFunctionToolSchema(
        type="function", function={"name": "add", "description": "", "parameters": parameters}
    )
    parser = tool_parser.ToolParser.get_tool_parser("qwen3_coder", SimpleNamespace(decode=lambda *_, **__: text))
    calls = asyncio.run(parser.extract_tool_calls([], [tool]))[1]
    return [(call.name, json.loads(call.arguments)) for call in calls]


def _stored_response(_: AlgorithmCase, fields: dict[str, Any]) -> dict[str, Any]:
    output = agent_loop.AgentLoopOutput(**fields, metrics=agent_loop.AgentLoopMetrics()).as_dict()
    return {name: value.tolist() for name, value in output.items() if isinstance(value, torch.Tensor)}


def _reward(case: AlgorithmCase, function: str, response: str) -> dict[str, Any]:
    from verl.experimental.reward_loop import migrate_legacy_reward_impl  # not in every release

    has_old_keys = "reward_model.reward_manager" in case.options
    section = "custom_reward_function" if has_old_keys else "reward.custom_reward_function"
    own = {"path": f"pkg://{__name__}", "name": function, "reward_kwargs": {"bonus": 0.5}}
    config = migrate_legacy_reward_impl(config_with(case.options | {section: own}))
    tokenizer = SimpleNamespace(decode=lambda tokens, **_: bytes(tokens.tolist()).decode())
    tokens = torch.tensor([list(response.ljust(_RESPONSE_WIDTH, "_").encode())])
    mask = torch.tensor([[0, 1] + [place < len(response) for place in range(_RESPONSE_WIDTH)]])
    columns = {"data_source": "sums", "reward_model": {"ground_truth": "truth"}, "extra_info": {"index": 7}}
    data = DataProto.from_dict(
        {"prompts": torch.ones(1, 2), "responses": tokens, "attention_mask": mask},
        {name: np.array([value], object) for name, value in columns.items()},
    )

    async def score() -> dict[str, Any]:
        found = await load_reward_manager(config, tokenizer).run_single(data)
        return {"reward": float(found["reward_score"]), "given": found["reward_extra_info"].get("given")}

    return asyncio.run(score())
