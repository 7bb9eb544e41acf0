"""verl's reward managers, on one response. Only ranks import this."""

import asyncio
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from verl import DataProto
from verl.trainer.ppo.reward import load_reward_manager

from suites.algorithm.cases import AlgorithmCase
from suites.algorithm.verl_config import config_with

_WIDTH = 8


def describe(solution_str: str, ground_truth: str, extra_info: dict[str, Any], bonus: float = 0, **_: Any) -> Any:
    return {"score": len(solution_str) + bonus, "given": f"{solution_str} {ground_truth} {extra_info['index']}"}


async def count(solution_str: str, bonus: float = 0, **_: Any) -> float:
    """The other form that verl takes."""
    return len(solution_str) + bonus


def rewarded(case: AlgorithmCase, function: str, response: str) -> dict[str, Any]:
    from verl.experimental.reward_loop import migrate_legacy_reward_impl  # not in every release

    section = (
        "custom_reward_function" if "reward_model.reward_manager" in case.options else "reward.custom_reward_function"
    )
    own = {"path": f"pkg://{__name__}", "name": function, "reward_kwargs": {"bonus": 0.5}}
    config = migrate_legacy_reward_impl(config_with(case.options | {section: own}))
    tokenizer = SimpleNamespace(decode=lambda tokens, **_: bytes(tokens.tolist()).decode())
    tokens = torch.tensor([list(response.ljust(_WIDTH, "_").encode())])
    mask = torch.tensor([[0, 1] + [place < len(response) for place in range(_WIDTH)]])
    columns = {"data_source": "sums", "reward_model": {"ground_truth": "truth"}, "extra_info": {"index": 7}}
    data = DataProto.from_dict(
        {"prompts": torch.ones(1, 2), "responses": tokens, "attention_mask": mask},
        {name: np.array([value], object) for name, value in columns.items()},
    )

    async def score() -> dict[str, Any]:
        found = await load_reward_manager(config, tokenizer).run_single(data)
        return {"reward": float(found["reward_score"]), "given": found["reward_extra_info"].get("given")}

    return asyncio.run(score())
