"""How prompts and responses reach verl's trainer, short of generating any. Only ranks import this."""

import asyncio
import json
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import AsyncMock, patch

import torch
from verl.experimental.agent_loop import agent_loop, tool_parser
from verl.tools.schemas import OpenAIFunctionToolSchema
from verl.trainer.ppo.ray_trainer import RayPPOTrainer

from ascend_hil.models.tiny import DENSE, tokenizer_for
from ascend_hil.training.setups import MODEL
from suites.algorithm.cases import AlgorithmCase
from suites.algorithm.verl_config import config_with


class Prompts(torch.utils.data.Dataset):
    """A data set of the user's own, which renders its prompts with the tokenizer that verl gives it."""

    def __init__(self, tokenizer: Any, processor: Any, **_: Any) -> None:
        self._renderer = processor or tokenizer

    def __len__(self) -> int:
        return 14

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {"text": self._renderer.apply_chat_template([{"role": "user", "content": str(index)}], tokenize=False)}


def prompt_batches(case: AlgorithmCase, scratch: Path) -> list[list[str]]:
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


def resumed_response(case: AlgorithmCase) -> list[int]:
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


def tool_calls(_: AlgorithmCase, text: str, kind: str = "string") -> list[tuple[str, dict[str, Any]]]:
    """`kind` is the type that the tool declares for its parameter."""
    parameters = {"type": "object", "properties": {"left": {"type": kind}}, "required": ["left"]}
    tool = OpenAIFunctionToolSchema(
        type="function", function={"name": "add", "description": "", "parameters": parameters}
    )
    parser = tool_parser.ToolParser.get_tool_parser("qwen3_coder", SimpleNamespace(decode=lambda *_, **__: text))
    calls = asyncio.run(parser.extract_tool_calls([], [tool]))[1]
    return [(call.name, json.loads(call.arguments)) for call in calls]


def stored_response(_: AlgorithmCase, fields: dict[str, Any]) -> dict[str, Any]:
    output = agent_loop.AgentLoopOutput(**fields, metrics=agent_loop.AgentLoopMetrics()).as_dict()
    return {name: value.tolist() for name, value in output.items() if isinstance(value, torch.Tensor)}
